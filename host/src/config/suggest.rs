//! "Did you mean" for mistyped names.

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
