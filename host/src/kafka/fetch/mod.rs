//! Fetching outside any group.

mod cursor;
mod fetcher;
mod settings;
mod size;
mod unreadable;
mod wait;

pub use fetcher::Fetcher;
pub use unreadable::extend_to_batch_end;
