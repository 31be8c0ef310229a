//! What a batch holds once it is unpacked, read from its framing. Bytes that make no sense end the count, as they
//! will end the unpacking.

const LZ4_MAGIC: u32 = 0x184D_2204;
/// The most bytes that one byte can stand for.
const LZ4_RATIO: u64 = 255;
const GZIP_RATIO: u64 = 1032;

/// At least the size, from the headers of the frame's blocks.
pub fn lz4_bound(frame: &[u8]) -> u64 {
    lz4_sum(frame, |block, largest| largest.min(block.len() as u64 * LZ4_RATIO))
}

pub fn lz4_size(frame: &[u8]) -> u64 {
    lz4_sum(frame, |mut block, largest| {
        let mut size = 0;
        // A sequence is a token, literals and, unless it is the last, a match of at least four bytes.
        while let Some(&token) = block.split_off_first() {
            let literals = lz4_length(token >> 4, &mut block);
            size += literals;
            if block.split_off(..literals as usize + 2).is_none() {
                break;
            }
            size += 4 + lz4_length(token & 15, &mut block);
        }
        size.min(largest)
    })
}

fn lz4_length(nibble: u8, rest: &mut &[u8]) -> u64 {
    let (mut length, mut goes_on) = (u64::from(nibble), nibble == 15);
    while goes_on && let Some(&byte) = rest.split_off_first() {
        (length, goes_on) = (length + u64::from(byte), byte == u8::MAX);
    }
    length
}

/// `size` is given each compressed block, and the most that a block of this frame may hold.
fn lz4_sum(mut frame: &[u8], size: impl Fn(&[u8], u64) -> u64) -> u64 {
    let (Some(LZ4_MAGIC), Some([flags, sizes])) = (take(&mut frame).map(u32::from_le_bytes), take(&mut frame)) else {
        return 0;
    };
    let if_flag = |bit: u8, bytes: usize| if flags >> bit & 1 == 1 { bytes } else { 0 };
    // The content's size, a dictionary's id and the header's checksum.
    frame = frame.get(if_flag(3, 8) + if_flag(0, 4) + 1..).unwrap_or_default();
    let (largest, mut sum) = (1 << (8 + 2 * (sizes >> 4 & 7)), 0);
    while let Some(header @ 1..) = take(&mut frame).map(u32::from_le_bytes) {
        let (length, is_plain) = ((header & u32::MAX >> 1) as usize, header >> 31 == 1);
        let block = &frame[..length.min(frame.len())];
        sum += if is_plain { block.len() as u64 } else { size(block, largest) };
        frame = frame.get(length + if_flag(4, 4)..).unwrap_or_default();
    }
    sum
}

/// By the trailer. A stream that is cut short or has bytes after it may be larger, and is counted once it is unpacked.
pub fn gzip_size(stream: &[u8]) -> u64 {
    let stated = stream.last_chunk().map_or(0, |&trailer| u32::from_le_bytes(trailer));
    u64::from(stated).min(stream.len() as u64 * GZIP_RATIO)
}

pub fn snappy_size(mut block: &[u8]) -> Option<u64> {
    varint(&mut block).filter(|&size| size <= u32::MAX.into())
}

/// Java's framing, after its header: each block follows its length.
pub fn framed_snappy_size(mut blocks: &[u8]) -> u64 {
    let next = || {
        let length = u32::from_be_bytes(take(&mut blocks)?);
        blocks.split_off(..length as usize)
    };
    std::iter::from_fn(next).map_while(snappy_size).sum()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Of up to five bytes.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().take(5).position(|&byte| byte < 0x80)?)?;
    Some(digits.iter().rfold(0, |value, &byte| value << 7 | u64::from(byte & 0x7F)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_from_the_framing() {
        // One literal, a match of 4 + 15 + 255 + 6 bytes, and two literals; then three plain bytes.
        let block = [0x1F, b'x', 1, 0, 255, 6, 0x20, b'y', b'z'];
        let frame = [&[4, 0x22, 0x4D, 0x18, 0x60, 0x40, 0, 9, 0, 0, 0], &block[..], &[3, 0, 0, 0x80, 1, 2, 3], &[0; 4]];
        assert_eq!((lz4_size(&frame.concat()), lz4_bound(&frame.concat())), (286, 9 * 255 + 3));
        assert_eq!(framed_snappy_size(&[0, 0, 0, 2, 0x80, 1, 0, 0, 0, 1, 5]), 133);
    }

    #[test]
    fn any_bytes_give_a_size() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..40).cycle().take(10_000) {
            let bytes = Vec::from_iter((0..length).map(|_| [0, 1, 255, random.u8(..)][random.usize(..4)]));
            let frame = [&LZ4_MAGIC.to_le_bytes()[..], &bytes].concat();
            assert!(lz4_bound(&frame).max(gzip_size(&bytes)) <= length * GZIP_RATIO);
            assert!(lz4_size(&frame).max(framed_snappy_size(&bytes)) < 1 << 40);
        }
    }
}
