//! The dictionary of a `LowCardinality` column: of one chunk, which saves memory, and then of the block.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{Array, ArrayRef, BinaryArray, DictionaryArray, UInt8Array};

const RECENT_KEYS: usize = 512;
/// With fewer, a chunk's dictionary costs more than it saves.
const LEAST_COMPACT_ROWS: usize = 128;

/// Numbers strings in order of first appearance, so the hasher's random seed leaves no trace in the bytes.
pub(super) struct Dictionary<'a> {
    pub keys: Vec<&'a [u8]>,
    /// One for each row.
    pub indexes: Vec<u32>,
    numbers: HashMap<&'a [u8], u32, foldhash::fast::RandomState>,
    /// In front of the map, which would hash and compare each string by its length.
    recent: [(u128, u32); RECENT_KEYS],
}

impl<'a> Dictionary<'a> {
    /// Each part has strings, or is [`compact`].
    pub fn of(parts: &'a [ArrayRef], is_nullable: bool) -> Self {
        let mut dictionary = Self {
            // The server expects NULL first if there can be one, and then the empty string.
            keys: vec![b""; 1 + usize::from(is_nullable)],
            indexes: Vec::with_capacity(parts.iter().map(|part| part.len()).sum()),
            numbers: HashMap::from_iter([(&b""[..], u32::from(is_nullable))]),
            recent: [(u128::MAX, 0); RECENT_KEYS],
        };
        for part in parts {
            let first = dictionary.indexes.len();
            match part.as_dictionary_opt() {
                Some(compact) => dictionary.add_compact(compact),
                None => dictionary.add_strings(part.as_binary()),
            }
            // A NULL's slot holds the empty string.
            if let Some(nulls) = part.nulls() {
                (!nulls.inner()).set_indices().for_each(|row| dictionary.indexes[first + row] = 0);
            }
        }
        dictionary
    }

    fn add_strings(&mut self, strings: &'a BinaryArray) {
        let (data, mut indexes, mut last) = (strings.value_data(), std::mem::take(&mut self.indexes), 0);
        indexes.extend(strings.value_offsets().windows(2).map(|ends| {
            let (start, end) = (ends[0] as usize, ends[1] as usize);
            let Some(packed) = packed(&data[start..], end - start) else {
                if start == end || *self.keys[last as usize] != data[start..end] {
                    last = self.number(&data[start..end]);
                }
                return last;
            };
            let hash = (packed as u64 ^ (packed >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let slot = (hash >> (u64::BITS - RECENT_KEYS.ilog2())) as usize;
            if self.recent[slot].0 != packed {
                self.recent[slot] = (packed, self.number(&data[start..end]));
            }
            self.recent[slot].1
        }));
        self.indexes = indexes;
    }

    /// It may have lost rows as repeats, and so have keys that no row uses.
    fn add_compact(&mut self, compact: &'a DictionaryArray<UInt8Type>) {
        let (keys, mut indexes) = (compact.values().as_binary::<i32>(), std::mem::take(&mut self.indexes));
        let mut numbers = [None; 1 << 8];
        indexes.extend(
            compact.keys().values().iter().map(|&index| {
                *numbers[usize::from(index)].get_or_insert_with(|| self.number(keys.value(index.into())))
            }),
        );
        self.indexes = indexes;
    }

    fn number(&mut self, key: &'a [u8]) -> u32 {
        *self.numbers.entry(key).or_insert_with(|| {
            self.keys.push(key);
            self.keys.len() as u32 - 1
        })
    }
}

/// The same strings with a byte for each, if few enough differ.
pub(super) fn compact(strings: &ArrayRef) -> Option<ArrayRef> {
    if strings.len() < LEAST_COMPACT_ROWS {
        return None;
    }
    let dictionary = Dictionary::of(std::slice::from_ref(strings), false);
    u8::try_from(dictionary.keys.len() - 1).ok()?;
    let indexes = Vec::from_iter(dictionary.indexes.iter().map(|&index| index as u8));
    let indexes = UInt8Array::new(indexes.into(), strings.nulls().cloned());
    Some(Arc::new(DictionaryArray::new(indexes, Arc::new(BinaryArray::from_iter_values(&dictionary.keys)))))
}

/// The first `length` bytes and their count, if that is under 16 and there are 16 to load.
#[inline]
fn packed(bytes: &[u8], length: usize) -> Option<u128> {
    let loaded = u128::from_le_bytes(*bytes.first_chunk().filter(|_| length < 16)?);
    Some(loaded & ((1 << (8 * length)) - 1) | (length as u128) << 120)
}
