//! Keeps small blocks for reuse. `jaq` boxes an iterator for each term that it evaluates, and the usual allocator
//! would merge and split those blocks again for every record: a tenth of a short script's time.

#[cfg(not(target_arch = "wasm32"))]
use std::alloc::System;
use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr;

#[cfg(target_arch = "wasm32")]
use dlmalloc::GlobalDlmalloc as System;

const STEP: usize = 16;
const ALIGN: usize = 8;
const SIZES: usize = 32;

#[global_allocator]
static ALLOCATOR: SmallBlocks = SmallBlocks;

thread_local! {
    /// For each size, a free block. It starts with the address of the next.
    static FREE: [Cell<*mut u8>; SIZES] = const { [const { Cell::new(ptr::null_mut()) }; SIZES] };
}

struct SmallBlocks;

fn size_class(size: usize, align: usize) -> Option<usize> {
    Some(size.wrapping_sub(1) / STEP).filter(|class| *class < SIZES && align <= ALIGN)
}

// SAFETY: a small block is as large as its class allows, is aligned to `ALIGN`, and is in its list only while it is
// free. All other blocks are the system's own.
unsafe impl GlobalAlloc for SmallBlocks {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = size_class(layout.size(), layout.align());
        // SAFETY: the sizes are not zero, and a free block starts with an address.
        unsafe {
            let Some(class) = class else { return System.alloc(layout) };
            FREE.with(|free| match free[class].get() {
                none if none.is_null() => System.alloc(Layout::from_size_align_unchecked((class + 1) * STEP, ALIGN)),
                block => free[class].replace(block.cast::<*mut u8>().read()),
            })
        }
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block that `alloc` gave for this layout.
        unsafe {
            match size_class(layout.size(), layout.align()) {
                Some(class) => block.cast::<*mut u8>().write(FREE.with(|free| free[class].replace(block))),
                None => System.dealloc(block, layout),
            }
        }
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the size, and a new block lies apart from the old.
        unsafe {
            if size_class(layout.size().min(size), layout.align()).is_none() {
                return System.realloc(block, layout, size);
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                ptr::copy_nonoverlapping(block, new, layout.size().min(size));
                self.dealloc(block, layout);
            }
            new
        }
    }
}
