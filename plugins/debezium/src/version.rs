//! The version of a row in a collapsing table.
//!
//! A plugin remembers nothing, so a cancelling row must find the version of the row that it cancels in the event's
//! `before`. The version is therefore a hash of the row. Tables store it: the hash must never change.

use penstock_formats::Fault;
use penstock_formats::datum::{self, Datum};
use penstock_sdk::Value;

pub struct Images {
    /// The fields that count, if not all do.
    fields: Option<Vec<String>>,
    text: Vec<u8>,
}

impl Images {
    pub fn new(fields: Option<Vec<String>>) -> Self {
        Self { fields, text: Vec::new() }
    }

    /// Of 63 bits. Nulls and the order of fields make no difference, so a column may be added to the source.
    pub fn version(&mut self, image: &dyn Datum) -> Result<u64, Fault> {
        let mut sum = 0_u64;
        image.each(&mut |key, field| {
            let counts = self.fields.as_ref().is_none_or(|fields| fields.iter().any(|name| key == Value::Text(name)));
            if counts && !field.form()?.is_null() {
                self.text.clear();
                key.write_json(&mut self.text);
                datum::write_json(field, &mut self.text)?;
                sum = sum.wrapping_add(hash(&self.text));
            }
            Ok(())
        })?;
        Ok(sum >> 1)
    }
}

/// FNV-1a, then MurmurHash3's finaliser, so that sums of near values do not meet.
fn hash(bytes: &[u8]) -> u64 {
    let fnv = bytes
        .iter()
        .fold(0xCBF2_9CE4_8422_2325_u64, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01B3));
    let mixed =
        [0xFF51_AFD7_ED55_8CCD, 0xC4CE_B9FE_1A85_EC53].into_iter().fold(fnv, |it, by| (it ^ it >> 33).wrapping_mul(by));
    mixed ^ mixed >> 33
}
