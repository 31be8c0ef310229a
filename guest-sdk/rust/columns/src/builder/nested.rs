//! Arrays, maps, tuples and variants.

use super::{Builder, Kind};
use crate::number::Exact;
use crate::table::find_name;
use crate::{Error, Type, Value, json};

impl Builder {
    /// Where the items of the next array go. Panics unless the shape is `List`.
    #[inline]
    pub fn items(&mut self) -> &mut Builder {
        assert!(self.kind == Kind::List, "the column is not an array");
        &mut self.children[0]
    }

    /// Where the keys and the values of the next map go. Panics unless the shape is `Map`.
    #[inline]
    pub fn entries(&mut self) -> (&mut Builder, &mut Builder) {
        let (Kind::Map, [keys, values]) = (self.kind, self.children.as_mut_slice()) else {
            panic!("the column is not a map")
        };
        (keys, values)
    }

    /// Makes an array or a map of what has been pushed since the last.
    #[inline]
    pub fn end_list(&mut self) {
        self.offsets.push(self.children[0].len as u32);
        self.len += 1;
    }

    /// Adds an array.
    pub fn push_list<'a>(&mut self, items: impl IntoIterator<Item: Into<Value<'a>>>) -> Result<(), Error> {
        self.require(Kind::List, "an array")?;
        items.into_iter().try_for_each(|item| self.items().push(item))?;
        self.end_list();
        Ok(())
    }

    /// Adds a map. An entry whose value is NULL is left out, unless the values may be NULL.
    pub fn push_map<'a>(
        &mut self,
        entries: impl IntoIterator<Item = (impl Into<Value<'a>>, impl Into<Value<'a>>)>,
    ) -> Result<(), Error> {
        self.require(Kind::Map, "a map")?;
        let (keys, values) = self.entries();
        for (key, value) in entries {
            let value = value.into();
            if !matches!(value, Value::Null) || values.holds_null() {
                keys.push(key)?;
                values.push(value)?;
            }
        }
        self.end_list();
        Ok(())
    }

    fn require(&self, kind: Kind, what: &str) -> Result<(), Error> {
        if self.kind == kind { Ok(()) } else { Err(Error::new(format!("{what} does not fit {}", self.ty))) }
    }

    /// The index of a tuple's element, by its name, or else by its name in any letter case.
    pub fn find_field(&self, name: &str) -> Option<usize> {
        let Type::Tuple(fields) = &self.ty else { return None };
        find_name(fields.iter().map(|field| field.name.as_deref().unwrap_or_default()), name)
    }

    /// Where an element of the next tuple goes, in place of any earlier value. Panics if there is no such element.
    #[inline]
    pub fn field(&mut self, index: usize) -> &mut Builder {
        assert!(self.kind == Kind::Tuple, "the column is not a tuple");
        let field = &mut self.children[index];
        if field.len > self.len {
            field.truncate(self.len);
        }
        field
    }

    /// Makes a tuple of what has been pushed since the last. An element left out gets its type's default.
    pub fn end_tuple(&mut self) {
        self.len += 1;
        for field in &mut self.children {
            if field.len < self.len {
                field.push_default();
            }
        }
    }

    /// Text for a nested column holds JSON, as it does in CSV and in JSON that was encoded twice.
    pub(super) fn push_embedded(&mut self, value: Value<'_>) -> Result<(), Error> {
        let text = match value {
            Value::Text(text) => text.as_bytes(),
            Value::Bytes(bytes) => bytes,
            _ => b"",
        };
        let result = matches!(text.trim_ascii_start(), [b'[' | b'{', ..]).then(|| json::read_whole(self, text));
        match (result, value) {
            (Some(Ok(())), _) => Ok(()),
            (_, Value::Bytes(bytes)) if matches!(&self.ty, Type::Array(item) if **item == Type::UInt(8)) => {
                self.truncate(self.len);
                self.push_list(bytes.iter().copied())
            }
            (Some(Err(error)), _) if !error.is_syntax() => Err(error),
            _ => Err(self.misfit(value, self.wanted())),
        }
    }

    /// Takes the most natural of the alternatives that hold the value.
    pub(crate) fn push_variant(&mut self, value: Value<'_>) -> Result<(), Error> {
        let is_numeric = Exact::of(value).is_some();
        for rank in 0..=LAST_RANK {
            for index in 0..self.children.len() {
                let alternative = &mut self.children[index];
                if self::rank(value, is_numeric, alternative.kind) != rank {
                    continue;
                }
                let len = alternative.len;
                if alternative.push(value).is_ok() {
                    self.put_int(index as i64);
                    return Ok(());
                }
                alternative.truncate(len);
            }
        }
        Err(self.misfit(value, self.wanted()))
    }
}

const LAST_RANK: u8 = 4;

/// How far a kind is from the value's own.
fn rank(value: Value<'_>, is_numeric: bool, kind: Kind) -> u8 {
    use {Kind as K, Value as V};
    match (value, kind) {
        (V::Bool(_), K::Bool)
        | (V::Int(_) | V::UInt(_) | V::Decimal { scale: 0, .. }, K::Int { .. })
        | (V::Decimal { .. }, K::Decimal { .. })
        | (V::Float(_), K::Float64)
        | (V::Float32(_), K::Float32)
        | (V::Date(_), K::Date)
        | (V::Timestamp(..) | V::LocalTimestamp(..), K::DateTime { .. })
        | (V::Time(..), K::Time { .. })
        | (V::Json(_), K::List | K::Map) => 0,
        (V::Number(text), K::Int { .. }) if !text.contains(['.', 'e', 'E']) => 0,
        (V::Text(text), K::Date) if !is_numeric && !text.contains(':') => 0,
        (V::Text(_), K::Uuid | K::Ipv4 | K::Enum) if !is_numeric => 0,
        (V::Text(_), K::DateTime { .. } | K::Time { .. } | K::Ipv6) if !is_numeric => 1,
        (V::Json(_), K::Tuple) | (V::Int(_) | V::UInt(_) | V::Number(_), K::Decimal { .. }) => 1,
        (V::Json(_), K::Json) | (V::Text(_) | V::Bytes(_), K::String | K::FixedString) => 2,
        (_, K::Float64) if is_numeric && !matches!(value, V::Text(_) | V::Bool(_)) => 2,
        (_, K::String | K::FixedString) => LAST_RANK,
        _ => 3,
    }
}
