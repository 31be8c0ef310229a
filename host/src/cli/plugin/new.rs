//! `penstock plugin new`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::bail;

use super::language::Language;
use crate::cli::{Exit, UsageError};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to create
    name: PathBuf,
    /// The plugin's language
    #[arg(long, ignore_case = true)]
    lang: Language,
}

pub(super) fn run(Args { name, lang }: &Args) -> anyhow::Result<Exit> {
    let folder = name.display();
    if name.exists() && !name.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        bail!(UsageError(format!("{folder} already exists and is not an empty folder; choose another name")));
    }
    lang.write_template(name)?;
    lang.write_sdk(name)?;
    writeln!(
        io::stdout(),
        "Created {folder}. Next:\n\n  cd {folder}\n  penstock plugin build\n  penstock plugin test"
    )?;
    Ok(Exit::Done)
}
