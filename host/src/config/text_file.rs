//! Files as text. Windows PowerShell writes UTF-16, and Notepad may write a byte order mark.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub fn read(path: &Path, max_mib: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take((max_mib << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_mib << 20 {
        return Err(io::Error::other(format!("it is over {max_mib} MiB")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, encoding, true) => {
            let line =
                text.chars().take_while(|&it| it != char::REPLACEMENT_CHARACTER).filter(|&it| it == '\n').count();
            Err(io::Error::other(format!("line {} is not {}; save the file as UTF-8", line + 1, encoding.name())))
        }
    }
}
