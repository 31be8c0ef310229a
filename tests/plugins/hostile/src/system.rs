//! The WASI calls that a C library would make.

const STDERR: u32 = 2;
const FIRST_PREOPENED_FOLDER: u32 = 3;

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn clock_time_get(clock: u32, precision: u64, time: &mut u64) -> u32;
    safe fn environ_sizes_get(count: &mut u32, bytes: &mut u32) -> u32;
    safe fn fd_write(fd: u32, parts: &[usize; 2], count: usize, written: &mut usize) -> u32;
    safe fn path_open(
        folder: u32,
        lookup_flags: u32,
        path: *const u8,
        length: usize,
        open_flags: u32,
        rights: u64,
        inherited_rights: u64,
        flags: u32,
        fd: &mut u32,
    ) -> u32;
    safe fn poll_oneoff(subscription: &[u64; 6], event: &mut [u64; 4], count: usize, events: &mut usize) -> u32;
    safe fn proc_exit(code: u32) -> !;
    safe fn random_get(bytes: &mut [u8; 8], length: usize) -> u32;
}

pub fn now() -> u64 {
    let mut nanoseconds = 0;
    assert_eq!(clock_time_get(0, 1, &mut nanoseconds), 0);
    nanoseconds
}

pub fn sleep(seconds: u64) {
    let after_on_monotonic_clock = [0, 0, 1, seconds * 1_000_000_000, 0, 0];
    assert_eq!(poll_oneoff(&after_on_monotonic_clock, &mut [0; 4], 1, &mut 0), 0);
}

pub fn random() -> u64 {
    let mut bytes = [0; 8];
    assert_eq!(random_get(&mut bytes, 8), 0);
    u64::from_le_bytes(bytes)
}

pub fn write_to_stderr(text: &str) {
    assert_eq!(fd_write(STDERR, &[text.as_ptr() as usize, text.len()], 1, &mut 0), 0);
}

pub fn can_open(path: &str) -> bool {
    const READ: u64 = 2;
    path_open(FIRST_PREOPENED_FOLDER, 0, path.as_ptr(), path.len(), 0, READ, 0, 0, &mut 0) == 0
}

pub fn variable_count() -> u32 {
    let mut count = u32::MAX;
    assert_eq!(environ_sizes_get(&mut count, &mut 0), 0);
    count
}

pub fn exit() -> ! {
    proc_exit(3)
}
