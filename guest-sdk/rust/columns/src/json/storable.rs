//! What ClickHouse's `JSON` and `Dynamic` types ask beyond the grammar.

use std::borrow::Cow;

/// One value that the server refuses would stop its whole block.
pub fn check_storable(text: &[u8]) -> Result<(), Cow<'static, str>> {
    super::validate(text).map_err(|error| error.to_string().into())
}
