//! `penstock plugin`: the author's loop.

mod build;
mod language;
mod new;

use super::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a project that builds as it stands
    New(new::Args),
    /// Build the project's plugin.wasm with its language's toolchain
    Build(build::Args),
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::New(args) => new::run(&args),
            Self::Build(args) => build::run(&args),
        }
    }
}
