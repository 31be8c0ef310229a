//! C's pointers as Rust's values.

use std::ffi::{CStr, CString, c_char};
use std::slice;

use crate::kafka::error::Error;

/// A librdkafka object or null, which is freed when this is dropped.
pub struct Owned<T> {
    pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or an object that nothing else frees and that `destroy` is for.
    pub unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Self {
        Self { pointer, destroy }
    }

    pub fn ptr(&self) -> *mut T {
        self.pointer
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.pointer.is_null() {
            // SAFETY: the promise made to `new`.
            unsafe { (self.destroy)(self.pointer) }
        }
    }
}

pub fn c_string(text: &str) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error::refusal("a name or token for Kafka holds a NUL character"))
}

/// # Safety
/// `pointer` is null, or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// # Safety
/// `pointer` is null, or points to `count` items that live for `'a`.
#[inline]
pub unsafe fn items<'a, T>(pointer: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { slice::from_raw_parts(pointer, count) })
}
