//! What Avro and Protobuf are both made of. Each function moves `bytes` past what it reads.

use crate::Reason;

#[inline(always)]
pub fn varint(bytes: &mut &[u8]) -> Result<u64, Reason> {
    if let [byte @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Ok((*byte).into());
    }
    if let Some(word) = bytes.first_chunk().map(|word| u64::from_le_bytes(*word))
        && let ends @ 1.. = !word & 0x8080_8080_8080_8080
    {
        // Closes the gaps between the groups of seven bits, with no loop.
        let word = word & (ends ^ (ends - 1));
        let word = word & 0x007F_007F_007F_007F | (word & 0x7F00_7F00_7F00_7F00) >> 1;
        let word = word & 0x0000_3FFF_0000_3FFF | (word & 0x3FFF_0000_3FFF_0000) >> 2;
        *bytes = &bytes[ends.trailing_zeros() as usize / 8 + 1..];
        return Ok(word & 0x0FFF_FFFF | (word & 0x0FFF_FFFF_0000_0000) >> 4);
    }
    std::hint::cold_path();
    let (number, length) = long_varint(bytes)?;
    *bytes = &bytes[length..];
    Ok(number)
}

#[inline(never)]
fn long_varint(bytes: &[u8]) -> Result<(u64, usize), Reason> {
    let mut number = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        if index == 9 && byte > 1 {
            return Err(malformed("a number has more than 64 bits"));
        }
        number |= u64::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            return Ok((number, index + 1));
        }
    }
    Err(cut_short())
}

#[inline(always)]
pub fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[inline(always)]
pub fn zigzag(bytes: &mut &[u8]) -> Result<i64, Reason> {
    varint(bytes).map(unzigzag)
}

#[inline(always)]
pub fn take<'a>(bytes: &mut &'a [u8], length: u64) -> Result<&'a [u8], Reason> {
    let parts = usize::try_from(length).ok().and_then(|length| bytes.split_at_checked(length));
    let (taken, rest) = parts.ok_or_else(cut_short)?;
    *bytes = rest;
    Ok(taken)
}

#[inline(always)]
pub fn array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Reason> {
    let (taken, rest) = bytes.split_first_chunk().ok_or_else(cut_short)?;
    *bytes = rest;
    Ok(*taken)
}

#[inline(always)]
pub fn text(bytes: &[u8]) -> Result<&str, Reason> {
    if is_ascii(bytes) {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    std::hint::cold_path();
    str::from_utf8(bytes).map_err(|_| malformed("a string is not UTF-8"))
}

/// The standard library's is a call, and goes byte by byte through short strings. This has no loop for them, and
/// branches at the same lengths as the copy into a column, so that the processor guesses wrong at most once.
#[inline(always)]
fn is_ascii(bytes: &[u8]) -> bool {
    #[inline(always)]
    fn both_ends<const N: usize>(bytes: &[u8]) -> u64 {
        let word = |part: &[u8]| {
            let mut word = [0; 8];
            word[..part.len()].copy_from_slice(part);
            u64::from_le_bytes(word)
        };
        let words = |end: &[u8]| end.chunks(8).fold(0, |all, part| all | word(part));
        words(&bytes[..N]) | words(&bytes[bytes.len() - N..][..N])
    }
    let all = match bytes.len() {
        0 => 0,
        1 => bytes[0].into(),
        2..4 => both_ends::<2>(bytes),
        4..8 => both_ends::<4>(bytes),
        8..16 => both_ends::<8>(bytes),
        16..32 => both_ends::<16>(bytes),
        32..64 => both_ends::<32>(bytes),
        _ => return bytes.is_ascii(),
    };
    all & 0x8080_8080_8080_8080 == 0
}

#[cold]
fn cut_short() -> Reason {
    malformed("it ends inside a value")
}

#[cold]
pub fn malformed(why: &str) -> Reason {
    Reason::new(format!("the message does not fit its schema: {why}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stray_byte_is_found_anywhere_in_a_text_of_any_length() {
        for (length, position) in (0..140).flat_map(|length| (0..length).map(move |position| (length, position))) {
            let mut bytes = vec![b'a'; length];
            assert!(super::text(&bytes).is_ok());
            bytes[position] = 0x80;
            assert!(super::text(&bytes).is_err(), "{position} of {length}");
        }
    }

    #[test]
    fn varints_of_every_length_are_read_with_and_without_bytes_after_them() {
        for number in (0..64).flat_map(|shift| [u64::MAX >> shift, 1 << shift, 0xA5C3_96E1_7B2D_48F0 >> shift]) {
            let mut bytes: Vec<_> = (0..64).step_by(7).map(|at| number >> at).take_while(|rest| *rest > 0).collect();
            bytes.iter_mut().for_each(|rest| *rest = *rest & 0x7F | u64::from(*rest > 0x7F) << 7);
            for padding in [0, 9] {
                let bytes: Vec<_> = bytes.iter().map(|byte| *byte as u8).chain(vec![0x55; padding]).collect();
                let rest = &mut bytes.as_slice();
                assert_eq!((super::varint(rest), rest.len()), (Ok(number), padding));
            }
        }
    }
}
