//! Unpacks zstd and LZ4 into one buffer. librdkafka guesses the size and tries again with more, which takes up to
//! twice the memory.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

/// Bytes in a buffer from `malloc`, which librdkafka frees.
pub type Buffer = (*mut c_void, usize);

/// No batch is this large, and a sum of such sizes cannot overflow.
const LARGEST: u64 = 1 << 40;
const LZ4F_VERSION: c_uint = 100;
const ZSTD_WINDOW_LOG_MAX: c_int = 100;
/// 8 MiB, which is enough for every level up to 19.
const WINDOW_LOG: c_int = 23;

/// `ZSTD_inBuffer` or `ZSTD_outBuffer`.
#[repr(C)]
struct ZstdBuffer {
    start: *mut c_void,
    length: usize,
    position: usize,
}

unsafe extern "C" {
    safe fn ZSTD_isError(code: usize) -> c_uint;
    safe fn ZSTD_createDCtx() -> *mut c_void;
    fn ZSTD_freeDCtx(context: *mut c_void) -> usize;
    fn ZSTD_DCtx_setParameter(context: *mut c_void, parameter: c_int, value: c_int) -> usize;
    fn ZSTD_decompressBound(packed: *const u8, length: usize) -> u64;
    fn ZSTD_decompress(out: *mut c_void, capacity: usize, packed: *const u8, length: usize) -> usize;
    fn ZSTD_decompressStream(context: *mut c_void, out: &mut ZstdBuffer, packed: &mut ZstdBuffer) -> usize;

    fn LZ4F_createDecompressionContext(context: &mut *mut c_void, version: c_uint) -> usize;
    fn LZ4F_freeDecompressionContext(context: *mut c_void) -> usize;
    fn LZ4F_decompress(
        context: *mut c_void,
        out: *mut c_void,
        out_length: &mut usize,
        packed: *const u8,
        length: &mut usize,
        options: *const c_void,
    ) -> usize;
}

/// At least the size, from the headers of frames and blocks. `None` if those are damaged.
pub fn zstd_bound(frames: &[u8]) -> Option<u64> {
    // SAFETY: the pointer and the length are a slice's.
    Some(unsafe { ZSTD_decompressBound(frames.as_ptr(), frames.len()) }).filter(|&bound| bound < LARGEST)
}

/// Unpacks it all, and keeps none. `None` if it is damaged, or if even that would take much memory.
pub fn zstd_size(frames: &[u8]) -> Option<u64> {
    let (mut scratch, context, mut size) = (vec![0u8; 128 << 10], ZSTD_createDCtx(), 0);
    if context.is_null() {
        return None;
    }
    let mut packed = ZstdBuffer { start: frames.as_ptr().cast_mut().cast(), length: frames.len(), position: 0 };
    // SAFETY: the context is ours until it is freed. Both buffers have the stated lengths, and the input is only read.
    unsafe {
        ZSTD_DCtx_setParameter(context, ZSTD_WINDOW_LOG_MAX, WINDOW_LOG);
        let size = loop {
            let mut out = ZstdBuffer { start: scratch.as_mut_ptr().cast(), length: scratch.len(), position: 0 };
            if ZSTD_isError(ZSTD_decompressStream(context, &mut out, &mut packed)) != 0 {
                break None;
            }
            size += out.position as u64;
            if packed.position == packed.length && out.position < out.length {
                break Some(size);
            }
        };
        ZSTD_freeDCtx(context);
        size
    }
}

pub fn unpack_zstd(frames: &[u8], bound: usize) -> Option<Buffer> {
    filled(bound, |out| {
        // SAFETY: both buffers have the stated lengths.
        let length = unsafe { ZSTD_decompress(out, bound, frames.as_ptr(), frames.len()) };
        (ZSTD_isError(length) == 0).then_some(length)
    })
}

/// `None` for anything but one whole frame.
pub fn unpack_lz4(frame: &[u8], bound: usize) -> Option<Buffer> {
    filled(bound, |out| {
        let (mut context, mut written, mut read) = (ptr::null_mut(), bound, frame.len());
        // SAFETY: the context is ours until it is freed, and both buffers have the stated lengths.
        let is_whole = unsafe {
            let is_whole = LZ4F_createDecompressionContext(&mut context, LZ4F_VERSION) == 0
                && LZ4F_decompress(context, out, &mut written, frame.as_ptr(), &mut read, ptr::null()) == 0;
            LZ4F_freeDecompressionContext(context);
            is_whole
        };
        (is_whole && read == frame.len()).then_some(written)
    })
}

/// Puts `head` before a buffer's bytes, and `tail` after them. If it gives `None`, the buffer is as it was.
///
/// # Safety
/// The buffer must be the caller's, who must not use it again if this gives another.
pub unsafe fn surround((start, length): Buffer, head: &[u8], tail: u8) -> Option<Buffer> {
    let whole = head.len() + length + 1;
    // SAFETY: the caller's promise. All three writes lie within the new size.
    unsafe {
        let start = Some(libc::realloc(start, whole).cast::<u8>()).filter(|start| !start.is_null())?;
        start.copy_to(start.add(head.len()), length);
        start.copy_from_nonoverlapping(head.as_ptr(), head.len());
        start.add(whole - 1).write(tail);
        Some((start.cast(), whole))
    }
}

/// `fill` is given a buffer of that capacity, and says how much of it it has written.
fn filled(capacity: usize, fill: impl FnOnce(*mut c_void) -> Option<usize>) -> Option<Buffer> {
    // SAFETY: the buffer is ours, and is not used once it is freed or moved.
    unsafe {
        let start = Some(libc::malloc(capacity.max(1))).filter(|start| !start.is_null())?;
        let Some(length) = fill(start) else {
            libc::free(start);
            return None;
        };
        let trimmed = libc::realloc(start, length.max(1));
        Some((if trimmed.is_null() { start } else { trimmed }, length))
    }
}
