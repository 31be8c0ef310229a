//! `${NAME}`, `${NAME:-default}`, `${NAME:?message}` and `${file:PATH}`, inside one parsed value.

use std::env::{self, VarError};
use std::path::Path;

use serde_json::Value;

use super::text_file;
use super::yaml::literal;

const MAX_SECRET_MIB: u64 = 1;
const MAX_NESTING: usize = 16;
const FILE: &str = "${file:";

/// Replaces the variables in a plugin's config. A value that is one variable takes the type of its default.
pub fn expand_json(value: &Value) -> Result<Value, String> {
    Ok(match value {
        Value::String(text) => {
            let expanded = expand(text, Path::new(""))?;
            let default = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')?.split_once(":-"));
            let is_typed = default.is_some_and(|(name, default)| is_name(name) && literal(default).is_some());
            literal(&expanded).filter(|_| is_typed).unwrap_or(Value::String(expanded))
        }
        Value::Array(items) => items.iter().map(expand_json).collect::<Result<_, _>>()?,
        Value::Object(entries) => {
            entries.iter().map(|(key, value)| Ok((key, expand_json(value)?))).collect::<Result<_, String>>()?
        }
        other => other.clone(),
    })
}

/// Files are found from `folder`. What a variable holds is never expanded in turn.
pub(super) fn expand(text: &str, folder: &Path) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
        } else {
            let end = closing_brace(after).ok_or("a `${` has no `}`; write `$${` for the text `${`")?;
            expanded.push_str(&resolve(&after[..end], folder)?);
            rest = &after[end + 1..];
        }
    }
    Ok(expanded + rest)
}

/// Makes `${file:PATH}` absolute, for text that is expanded later, when the config's folder is not known.
pub(super) fn anchor_files(text: &str, folder: &Path) -> String {
    let mut anchored = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(FILE) {
        anchored.extend([before, FILE]);
        let path = closing_brace(after).and_then(|end| expand(&after[..end], folder).ok());
        if !before.ends_with('$') && path.is_some_and(|path| Path::new(&path).is_relative()) {
            anchored.push_str(&folder.join("").to_string_lossy());
        }
        rest = after;
    }
    anchored + rest
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'{' if depth == MAX_NESTING => return None,
            b'{' => depth += 1,
            b'}' if depth == 0 => return Some(index),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn resolve(reference: &str, folder: &Path) -> Result<String, String> {
    if let Some(path) = reference.strip_prefix("file:") {
        return read_secret(&folder.join(expand(path, folder)?));
    }
    let (name, fallback) = reference.split_at(reference.find(':').unwrap_or(reference.len()));
    let (default, message) = (fallback.strip_prefix(":-"), fallback.strip_prefix(":?"));
    if !is_name(name) || !(fallback.is_empty() || default.is_some() || message.is_some()) {
        return Err("write a variable as ${NAME}, ${NAME:-default} or ${file:PATH}, and the text `${` as `$${`".into());
    }
    match (env::var(name), default, message) {
        (Err(VarError::NotUnicode(_)), ..) => Err(format!("the environment variable {name} is not UTF-8")),
        (Ok(value), ..) if !value.is_empty() || fallback.is_empty() => Ok(value),
        (_, Some(default), _) => expand(default, folder),
        (_, _, Some(message)) => Err(format!("the environment variable {name} is empty or not set: {message}")),
        _ => Err(format!("the environment variable {name} is not set; set it, or give a default: ${{{name}:-value}}")),
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn read_secret(path: &Path) -> Result<String, String> {
    let text =
        text_file::read(path, MAX_SECRET_MIB).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}
