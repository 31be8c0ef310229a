//! Columns to bytes and a digest.

mod body;
mod dead_letters;
mod quote;
mod recipe;

pub use body::Body;
pub use dead_letters::dead_letter_table;
pub use quote::{quote_name, quote_text};
pub use recipe::{ENCODER_VERSION, RECIPE_FORMAT, Recipe, sha256_hex};
