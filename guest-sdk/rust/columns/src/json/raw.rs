//! Looking into JSON text without building a tree.

use std::borrow::Cow;

use super::Path;
use super::scan::{self, Step};
use crate::table::same_but_for_case;
use crate::{Error, Value};

/// The text of one valid value. Looking into it scans it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    pub const NULL: Self = Self(b"null");

    pub fn parse(text: &'a [u8]) -> Result<Self, Error> {
        let (json, end) = Self::parse_at(text, scan::space(text, 0))?;
        scan::end(text, end).map(|()| json)
    }

    /// The value that starts at `at`, and its end.
    pub fn parse_at(text: &'a [u8], at: usize) -> Result<(Self, usize), Error> {
        let end = scan::skip::<false>(text, at, 0)?;
        Ok((Self(&text[at..end]), end))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0[0] == b'n'
    }

    pub fn is_object(self) -> bool {
        self.0[0] == b'{'
    }

    pub fn is_array(self) -> bool {
        self.0[0] == b'['
    }

    /// `None` unless it is a string.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        (self.0[0] == b'"').then(|| scan::string(self.0, 1).ok()).flatten().map(|(text, _)| text)
    }

    /// A whole number, bare or quoted.
    pub fn as_i64(self) -> Option<i64> {
        self.to_text().parse().ok()
    }

    /// A string's content, or anything else's JSON.
    pub fn to_text(self) -> Cow<'a, str> {
        self.as_str().unwrap_or_else(|| String::from_utf8_lossy(self.0))
    }

    /// None unless it is an object.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> {
        self.entries(b'{', b'}').filter_map(|(key, value)| Some((Self(key).as_str()?, value)))
    }

    /// None unless it is an array.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        self.entries(b'[', b']').map(|(_, item)| item)
    }

    /// Each value, after its key in quotes if it has one.
    fn entries(self, open: u8, close: u8) -> impl Iterator<Item = (&'a [u8], Json<'a>)> {
        let text = self.0;
        let mut step = (text[0] == open).then(|| scan::first(text, 0, close, 0).ok()).flatten();
        std::iter::from_fn(move || {
            let Step::Next(start) = step.take()? else { return None };
            let key_end = if open == b'{' { scan::skip_string(text, start + 1).ok()? } else { start };
            let at = if open == b'{' { scan::colon(text, key_end).ok()? } else { start };
            let (value, end) = Self::parse_at(text, at).ok()?;
            step = scan::next(text, end, close).ok();
            Some((&text[start..key_end], value))
        })
    }

    /// The last member of just this name.
    pub fn get(self, name: &str) -> Option<Json<'a>> {
        let is_it = |quoted: &[u8]| match &quoted[1..quoted.len() - 1] {
            raw if raw.len() < name.len() => false,
            raw if raw.contains(&b'\\') => Json(quoted).as_str().is_some_and(|key| key == name),
            raw => raw == name.as_bytes(),
        };
        self.entries(b'{', b'}').filter(|(key, _)| is_it(key)).last().map(|(_, value)| value)
    }

    /// Follows a path. A key in another letter case serves where the exact one is missing.
    pub fn at(self, path: &Path) -> Option<Json<'a>> {
        path.0.iter().try_fold(self, |json, step| json.step(step))
    }

    pub(super) fn step(self, step: &str) -> Option<Json<'a>> {
        if self.is_array() {
            return self.items().nth(step.parse().ok()?);
        }
        self.get(step).or_else(|| self.members().find(|(key, _)| same_but_for_case(key, step)).map(|found| found.1))
    }
}

impl<'a> From<Json<'a>> for Value<'a> {
    fn from(json: Json<'a>) -> Self {
        if json.is_null() { Self::Null } else { Self::Json(json.0) }
    }
}
