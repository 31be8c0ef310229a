//! What the bundled plugins share: their options, and the decoders of formats that have a schema.
//!
//! A bundled plugin is a `cdylib` named `penstock-plugin-NAME` in `plugins/NAME`, where `host/build.rs` finds it.
//! One whose format has a schema implements [`registry::Format`], and exports a [`schema_plugin::SchemaPlugin`] of it.

mod alternative;
pub mod avro;
pub mod column_types;
pub mod config;
pub mod connect;
pub mod csv;
pub mod datum;
pub mod extended_json;
pub mod logical;
pub mod mapping;
pub mod message;
pub mod otel_tables;
pub mod protobuf;
mod push;
pub mod registry;
pub mod schema_plugin;
pub mod schemaless;
#[cfg(feature = "script")]
pub mod script;
pub mod source;
pub mod table_names;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
pub mod text;
pub mod wire;

/// Unlike the standard library's copy, it uses the heap that `host/build.rs` gives a plugin from the start.
#[cfg(all(target_arch = "wasm32", not(feature = "interpreter")))]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

/// Why a record is rejected.
pub type Reason = penstock_sdk::columns::Error;

/// How deep the values of a binary message may nest.
pub const MAX_DEPTH: usize = 100;

/// The depth of a value's members.
fn deeper(depth: usize) -> Result<usize, Reason> {
    if depth < MAX_DEPTH {
        Ok(depth + 1)
    } else {
        Err(Reason::new(format!("it nests more than {MAX_DEPTH} levels deep")))
    }
}
