//! Encodes a single row of strings.

use bytes::{BufMut, Bytes, BytesMut};

/// Strings as RowBinary and Native write them: each after its length.
pub fn row_binary(strings: &[&[u8]]) -> Bytes {
    let mut encoded = BytesMut::with_capacity(strings.iter().map(|string| string.len() + 10).sum());
    for string in strings {
        let mut length = string.len();
        while length >= 0x80 {
            encoded.put_u8(length as u8 | 0x80);
            length >>= 7;
        }
        encoded.put_u8(length as u8);
        encoded.put_slice(string);
    }
    encoded.freeze()
}
