//! Text in messages and files is UTF-8.

use encoding_rs::{Encoding, UTF_8};

/// What follows a byte-order mark, unchanged: a decoder would replace the bytes that a record is rejected for.
/// The error reads on from "it".
pub fn without_bom(bytes: &[u8]) -> Result<&[u8], &'static str> {
    match Encoding::for_bom(bytes) {
        None => Ok(bytes),
        Some((encoding, length)) if encoding == UTF_8 => Ok(&bytes[length..]),
        Some(_) => Err("is UTF-16, and must be UTF-8"),
    }
}
