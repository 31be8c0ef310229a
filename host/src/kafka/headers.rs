//! Kafka's encoding of a record's headers. librdkafka refuses to parse more than 100,000, which brokers accept.

use super::records::Header;

#[derive(Clone, Default)]
pub struct EncodedHeaders<'a> {
    left: usize,
    bytes: &'a [u8],
}

impl<'a> EncodedHeaders<'a> {
    /// `None` unless all that their count promises are there.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let mut headers = Self { left: 0, bytes };
        headers.left = usize::try_from(headers.varint()?).ok()?;
        (headers.clone().count() == headers.left).then_some(headers)
    }

    fn varint(&mut self) -> Option<i64> {
        let last = self.bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
        let zigzag = self.bytes.split_off(..=last)?.iter().rfold(0, |sum, byte| sum << 7 | i64::from(byte & 0x7f));
        Some(zigzag >> 1 ^ -(zigzag & 1))
    }

    fn string(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => self.bytes.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }
}

impl<'a> Iterator for EncodedHeaders<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        self.left = self.left.checked_sub(1)?;
        Some((self.string()??, self.string()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_headers_are_read_and_no_others() {
        let bytes = [b"\x06\x02a\x01\x00\x00\x02b\x80\x01", &[7; 64][..]].concat();
        let expected: [Header; 3] = [(b"a", None), (b"", Some(b"")), (b"b", Some(&[7; 64]))];
        assert_eq!(EncodedHeaders::new(&bytes).unwrap().collect::<Vec<_>>(), expected);
        assert!((0..bytes.len()).all(|length| EncodedHeaders::new(&bytes[..length]).is_none()));
        assert!(EncodedHeaders::new(b"\x02\x01\x00").is_none(), "a name is never null");
    }
}
