//! What is wrong with a config, and where. No message quotes the line, which may hold a password.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    path: PathBuf,
    problem: Problem,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some(location) = self.problem.location {
            write!(f, ":{}:{}", location.line, location.column)?;
        }
        write!(f, ": {}", self.problem)
    }
}

/// Counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Location {
    pub line: usize,
    pub column: usize,
}

#[derive(Debug, thiserror::Error)]
pub(super) struct Problem {
    message: String,
    location: Option<Location>,
    /// From the top of the file down.
    keys: Vec<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), location: None, keys: Vec::new() }
    }

    /// The first place given is the innermost, and stays.
    pub fn at(mut self, location: Location) -> Self {
        self.location.get_or_insert(location);
        self
    }

    pub fn under(mut self, key: &str) -> Self {
        self.keys.insert(0, key.to_owned());
        self
    }

    pub fn in_file(self, path: &Path) -> ConfigError {
        ConfigError { path: path.to_owned(), problem: self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.keys.is_empty() {
            write!(f, "{}: ", self.keys.join("."))?;
        }
        f.write_str(&self.message)
    }
}

impl serde::de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn unknown_variant(word: &str, choices: &'static [&'static str]) -> Self {
        Self::new(format!("unknown value `{word}`; {}", hint(word, choices)))
    }

    fn unknown_field(key: &str, choices: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key `{key}`; {}", hint(key, choices)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("`{key}` is required"))
    }
}

pub(super) fn hint(word: &str, choices: &[&str]) -> String {
    match suggest(word, choices) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the choices are: {}", choices.join(", ")),
    }
}

/// The choice nearest to `word`, if it is near enough to be what was meant.
pub fn suggest<'a, S>(word: &str, choices: impl IntoIterator<Item = &'a S>) -> Option<&'a str>
where
    S: AsRef<str> + ?Sized + 'a,
{
    let word = word.to_lowercase();
    choices
        .into_iter()
        .map(|choice| choice.as_ref())
        .map(|choice: &str| (strsim::normalized_damerau_levenshtein(&word, &choice.to_lowercase()), choice))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, choice)| choice)
}
