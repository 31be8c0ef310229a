//! `penstock plugin`: the author's loop.

use super::Exit;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {}
    }
}
