//! Where a plugin's bytes come from.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::OnceLock;

use bytes::Bytes;
use serde_json::Value;

use crate::config::{PluginSource, RemotePlugin, suggest};
use crate::digest::sha256_hex;
use crate::download::{MAX_PLUGIN_BYTES, download};

/// Each without and with the interpreter of scripts.
static BUNDLED: &[(&str, &[u8], &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

/// Reads or downloads a plugin, and checks it against the digest that the config pins.
pub fn plugin_bytes(source: &PluginSource, sha256: Option<&str>) -> Result<Bytes, String> {
    let bytes = match source {
        PluginSource::Bundled(name) => bundled(name)?,
        PluginSource::File(path) => read_file(path, MAX_PLUGIN_BYTES as u64)
            .map_err(|cause| format!("cannot read the plugin {source}: {cause}"))?,
        PluginSource::Remote(remote) => return downloaded(remote, sha256),
    };
    if let Some(pinned) = sha256 {
        let found = sha256_hex(&bytes);
        if !found.eq_ignore_ascii_case(pinned) {
            return Err(format!("the plugin {source} has the sha256 {found}, but the config pins {pinned}"));
        }
    }
    Ok(bytes)
}

/// As [`plugin_bytes`], but a bundled plugin comes with the interpreter if its config has a script.
pub fn plugin_bytes_for(source: &PluginSource, sha256: Option<&str>, config: &Value) -> Result<Bytes, String> {
    let plain = plugin_bytes(source, sha256)?;
    let is_it = |name: &str| matches!(source, PluginSource::Bundled(wanted) if wanted == name);
    let found = BUNDLED.iter().find(|(name, ..)| is_it(name) && !config["script"].is_null());
    Ok(found.map_or(plain, |(.., with_interpreter)| Bytes::from_static(with_interpreter)))
}

/// The SHA-256 of a plugin's bytes. That of a bundled one is worked out once, however many pipelines have it.
pub fn plugin_digest(bytes: &[u8]) -> String {
    static DIGESTS: [OnceLock<String>; 2 * BUNDLED.len()] = [const { OnceLock::new() }; _];
    let files = BUNDLED.iter().flat_map(|&(_, plain, with_interpreter)| [plain, with_interpreter]);
    match files.zip(&DIGESTS).find(|(file, _)| std::ptr::eq(*file, bytes)) {
        Some((_, digest)) => digest.get_or_init(|| sha256_hex(bytes)).clone(),
        None => sha256_hex(bytes),
    }
}

/// For commands. A pipeline has `RemotePlugins`, which knows of stored copies and tells an outage from a refusal.
fn downloaded(remote: &RemotePlugin, sha256: Option<&str>) -> Result<Bytes, String> {
    remote.require_pin(sha256)?;
    let runtime = tokio::runtime::Handle::current();
    let found = tokio::task::block_in_place(|| runtime.block_on(download(remote, sha256)));
    found.map(|found| found.bytes).map_err(|error| error.to_string())
}

fn bundled(name: &str) -> Result<Bytes, String> {
    if let Some((_, bytes, _)) = BUNDLED.iter().find(|(known, ..)| *known == name) {
        return Ok(Bytes::from_static(bytes));
    }
    let names: Vec<_> = BUNDLED.iter().map(|(name, ..)| *name).collect();
    let hint = suggest(name, &names).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default();
    Err(format!(
        "there is no bundled plugin `{name}`; {hint}Penstock has {}, and takes a path to a .wasm file",
        names.join(", ")
    ))
}

/// A plugin, or a file that it looks up.
pub fn read_file(path: &Path, max_bytes: u64) -> io::Result<Bytes> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than {} MiB", max_bytes >> 20)));
    }
    Ok(bytes.into())
}
