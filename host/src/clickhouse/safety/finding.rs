//! What is wrong with a set-up, and what mends it.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Otherwise it is a warning.
    pub refusal: bool,
    pub problem: String,
    /// The SQL or the setting that mends it.
    pub remedy: Option<String>,
}

impl Finding {
    pub fn refusal(problem: impl Into<String>) -> Self {
        Self { refusal: true, problem: problem.into(), remedy: None }
    }

    pub fn warning(problem: impl Into<String>) -> Self {
        Self { refusal: false, ..Self::refusal(problem) }
    }

    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.refusal { "refused" } else { "warning" }, self.problem)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "\n  fix: {remedy}"))
    }
}

/// The warning for a set-up that loads rightly as long as nothing is replayed.
pub fn never_replayed(problem: &str, remedy: &str) -> Finding {
    let consequence = "An insert that fails is therefore not replayed, and halts the pipeline unless there is proof";
    Finding::warning(format!("{problem}. {consequence}")).remedy(remedy)
}
