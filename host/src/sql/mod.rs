//! Writes names and text into SQL, and reads SQL as tokens.

mod quote;
mod tokens;

pub use quote::{comma_separated, is_table, quote_name, quote_table, quote_text, quote_texts, show_name, show_table};
pub use tokens::{Kind, Token, bracketed, is_call, is_keyword, is_word, items, named_set, source, table_name, tokens};
