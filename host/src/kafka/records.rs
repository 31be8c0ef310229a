//! Records in flat buffers, laid out as plugins receive them.

/// Byte strings, any of which may be null.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slices {
    /// A bit for each item, 0 for null. Empty while no item is null.
    pub validity: Vec<u8>,
    /// One more than there are items, starting at 0.
    pub offsets: Vec<u32>,
    pub data: Vec<u8>,
}

impl Default for Slices {
    fn default() -> Self {
        Self { validity: Vec::new(), offsets: vec![0], data: Vec::new() }
    }
}

impl Slices {
    pub fn len(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let valid = self.validity.is_empty() || self.validity[index / 8] >> (index % 8) & 1 == 1;
        valid.then(|| &self.data[self.offsets[index] as usize..self.offsets[index + 1] as usize])
    }

    #[inline]
    pub fn push(&mut self, item: Option<&[u8]>) {
        if item.is_none() || !self.validity.is_empty() {
            self.push_validity(item.is_some());
        }
        if let Some(bytes) = item {
            self.data.extend_from_slice(bytes);
        }
        self.offsets.push(u32::try_from(self.data.len()).expect("records are cut into chunks well below 4 GiB"));
    }

    #[inline]
    fn push_validity(&mut self, valid: bool) {
        let index = self.len();
        if self.validity.len() <= index / 8 {
            self.validity.resize(index / 8 + 1, u8::MAX);
        }
        self.validity[index / 8] &= !(u8::from(!valid) << (index % 8));
    }

    #[inline]
    fn footprint(&self) -> usize {
        self.validity.capacity() + 4 * self.offsets.capacity() + self.data.capacity()
    }

    fn size(&self) -> (usize, usize) {
        (self.len(), self.data.len())
    }

    fn reserve(&mut self, (items, bytes): (usize, usize)) {
        self.offsets.reserve_exact(with_slack(items));
        self.data.reserve_exact(with_slack(bytes));
    }

    fn trim(&mut self) {
        trim(&mut self.offsets);
        trim(&mut self.data);
    }
}

/// A header's name and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// One record, without its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: i64,
    /// Milliseconds since 1970, or -1 for a record without one.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    /// Null for a tombstone.
    pub value: Option<&'a [u8]>,
}

/// Records of one partition, in order of offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Records {
    pub offsets: Vec<i64>,
    pub timestamps: Vec<i64>,
    pub values: Slices,
    pub keys: Slices,
    /// Record `i` has the headers from `header_offsets[i]` up to `header_offsets[i + 1]`.
    pub header_offsets: Vec<u32>,
    pub header_names: Slices,
    pub header_values: Slices,
}

impl Default for Records {
    fn default() -> Self {
        Self {
            offsets: Vec::new(),
            timestamps: Vec::new(),
            values: Slices::default(),
            keys: Slices::default(),
            header_offsets: vec![0],
            header_names: Slices::default(),
            header_values: Slices::default(),
        }
    }
}

/// How many items and bytes a set of records had: the best guess at what the next will need.
#[derive(Clone, Copy, Default)]
pub(super) struct Size([(usize, usize); 4]);

impl Records {
    #[inline]
    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    /// The bytes of all keys, values and headers. The chunk rule counts these.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.values.data.len() + self.keys.data.len() + self.header_names.data.len() + self.header_values.data.len()
    }

    #[inline]
    pub fn push<'a>(&mut self, record: Record<'_>, headers: impl IntoIterator<Item = Header<'a>>) {
        self.offsets.push(record.offset);
        self.timestamps.push(record.timestamp);
        self.values.push(record.value);
        self.keys.push(record.key);
        for (name, value) in headers {
            self.header_names.push(Some(name));
            self.header_values.push(value);
        }
        self.header_offsets.push(self.header_names.len() as u32);
    }

    pub fn get(&self, index: usize) -> Record<'_> {
        Record {
            offset: self.offsets[index],
            timestamp: self.timestamps[index],
            key: self.keys.get(index),
            value: self.values.get(index),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Record<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn headers(&self, index: usize) -> impl Iterator<Item = Header<'_>> {
        (self.header_offsets[index] as usize..self.header_offsets[index + 1] as usize)
            .map(|header| (self.header_names.get(header).unwrap_or_default(), self.header_values.get(header)))
    }

    /// A copy of the records at these positions.
    pub fn select(&self, indexes: impl IntoIterator<Item = usize>) -> Records {
        let mut selected = Records::default();
        for index in indexes {
            selected.push(self.get(index), self.headers(index));
        }
        selected
    }

    /// The memory that the buffers hold, used or not.
    #[inline]
    pub fn footprint(&self) -> usize {
        8 * (self.offsets.capacity() + self.timestamps.capacity())
            + 4 * self.header_offsets.capacity()
            + self.values.footprint()
            + self.keys.footprint()
            + self.header_names.footprint()
            + self.header_values.footprint()
    }

    pub(super) fn size(&self) -> Size {
        Size([self.values.size(), self.keys.size(), self.header_names.size(), self.header_values.size()])
    }

    pub(super) fn reserve(&mut self, Size([values, keys, header_names, header_values]): Size) {
        let records = with_slack(values.0);
        self.offsets.reserve_exact(records);
        self.timestamps.reserve_exact(records);
        self.header_offsets.reserve_exact(records);
        self.values.reserve(values);
        self.keys.reserve(keys);
        self.header_names.reserve(header_names);
        self.header_values.reserve(header_values);
    }

    /// Gives back room that was reserved in vain.
    pub(super) fn trim(&mut self) {
        trim(&mut self.offsets);
        trim(&mut self.timestamps);
        trim(&mut self.header_offsets);
        for slices in [&mut self.values, &mut self.keys, &mut self.header_names, &mut self.header_values] {
            slices.trim();
        }
    }
}

fn with_slack(size: usize) -> usize {
    size + size / 16
}

fn trim<T>(buffer: &mut Vec<T>) {
    if buffer.capacity() - buffer.len() > buffer.len() / 4 {
        buffer.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_differs_from_empty_wherever_the_first_null_falls() {
        for first_null in 0..20 {
            let items: Vec<Option<&[u8]>> =
                (0..30).map(|i| (i != first_null && i != 25).then_some(&b"ab"[..i % 3])).collect();
            let mut slices = Slices::default();
            items.iter().for_each(|item| slices.push(*item));
            assert_eq!((0..30).map(|i| slices.get(i)).collect::<Vec<_>>(), items);
        }
    }

    #[test]
    fn a_selection_keeps_keys_and_headers() {
        let headers: [Header; 2] = [(b"a", Some(b"1")), (b"a", None)];
        let tombstone = Record { offset: 9, timestamp: -1, key: Some(b"key"), value: None };
        let mut records = Records::default();
        records.push(Record { offset: 7, timestamp: 1, key: None, value: Some(b"value") }, [(&b"b"[..], None)]);
        records.push(tombstone, headers);
        let selected = records.select([1]);
        assert_eq!((selected.len(), selected.bytes(), selected.get(0)), (1, 6, tombstone));
        assert_eq!(selected.headers(0).collect::<Vec<_>>(), headers);
    }
}
