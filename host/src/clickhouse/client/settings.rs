//! The settings that are sent, so that no profile, default or config can undo what the promise rests on.

use std::collections::BTreeMap;

pub type Settings = BTreeMap<String, String>;

/// More rows or bytes than any block has, and the most that the server takes.
const UNLIMITED: &str = "4294967296";

/// For every statement: all of the rows or an error, as of now, in the form that is parsed here.
pub const ALWAYS: &[(&str, &str)] = &[
    ("limit", "0"),
    ("offset", "0"),
    ("read_overflow_mode", "throw"),
    ("read_overflow_mode_leaf", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("sort_overflow_mode", "throw"),
    ("result_overflow_mode", "throw"),
    ("timeout_overflow_mode", "throw"),
    ("timeout_overflow_mode_leaf", "throw"),
    ("set_overflow_mode", "throw"),
    ("join_overflow_mode", "throw"),
    ("transfer_overflow_mode", "throw"),
    ("distinct_overflow_mode", "throw"),
    ("skip_unavailable_shards", "0"),
    ("use_query_cache", "0"),
    ("empty_result_for_aggregation_by_empty_set", "0"),
    ("enable_parallel_replicas", "0"),
    ("implicit_transaction", "0"),
    ("async_insert", "0"),
    ("data_type_default_nullable", "0"),
    // With progress, the status is sent before the outcome is known.
    ("send_progress_in_http_headers", "0"),
    ("http_write_exception_in_output_format", "0"),
    // A Keeper that is away fails the statement, rather than holding it past its time limit.
    ("keeper_max_retries", "2"),
];

pub const READ: &[(&str, &str)] = &[
    ("output_format_json_quote_64bit_integers", "0"),
    ("output_format_json_array_of_rows", "0"),
    ("output_format_json_named_tuples_as_objects", "0"),
    ("output_format_json_validate_utf8", "1"),
    ("aggregate_functions_null_for_empty", "0"),
    ("prefer_column_name_to_alias", "0"),
    ("extremes", "0"),
    ("final", "0"),
    ("force_index_by_date", "0"),
    ("force_primary_key", "0"),
    ("show_table_uuid_in_table_create_query_if_not_nil", "0"),
    ("print_pretty_type_names", "0"),
];

pub const STRICT_LEDGER: &str = "keeper_map_strict_mode";

pub const LEDGER_WRITE: &[(&str, &str)] = &[
    (STRICT_LEDGER, "1"),
    // A retry of a write that was applied would read as a lost compare-and-set.
    ("insert_keeper_max_retries", "0"),
    ("allow_nondeterministic_mutations", "1"),
    ("aggregate_functions_null_for_empty", "0"),
];

/// For each insert of rows: it is whole and in every view when it is acknowledged.
pub const INSERT: &[(&str, &str)] = &[
    ("distributed_foreground_insert", "1"),
    ("insert_distributed_one_random_shard", "0"),
    ("parallel_distributed_insert_select", "0"),
    ("insert_shard_id", "0"),
    ("materialized_views_ignore_errors", "0"),
    ("input_format_allow_errors_num", "0"),
    ("input_format_allow_errors_ratio", "0"),
    ("throw_on_max_partitions_per_insert_block", "1"),
];

/// For each insert with a token: a table or view gets one block, so that a replay's parts have the same tokens.
pub const DEDUPLICATE: &[(&str, &str)] = &[
    ("insert_deduplicate", "1"),
    ("deduplicate_insert", "enable"),
    ("deduplicate_insert_select", "enable_even_for_bad_queries"),
    ("deduplicate_blocks_in_dependent_materialized_views", "1"),
    ("use_strict_insert_block_limits", "0"),
    ("max_insert_threads", "1"),
    ("optimize_trivial_insert_select", "0"),
    ("parallel_view_processing", "0"),
    ("min_insert_block_size_rows", UNLIMITED),
    ("min_insert_block_size_bytes", UNLIMITED),
    ("min_insert_block_size_rows_for_materialized_views", UNLIMITED),
    ("min_insert_block_size_bytes_for_materialized_views", UNLIMITED),
];

/// Without a token the server would go by the content, and drop a block that only looks like an earlier one.
pub const KEEP_ALL: &[(&str, &str)] = &[
    ("insert_deduplicate", "0"),
    ("deduplicate_insert", "disable"),
    ("deduplicate_insert_select", "disable"),
    ("deduplicate_blocks_in_dependent_materialized_views", "0"),
    ("insert_deduplication_token", ""),
];

/// Set for each request, or other names for pinned settings, or able to change those or to hide rows.
const RESERVED: &[&str] = &[
    "insert_deduplication_token",
    "log_comment",
    "http_response_headers",
    "max_query_size",
    "insert_distributed_sync",
    "insert_select_deduplicate",
    "allow_experimental_parallel_reading_from_replicas",
    "compatibility",
    "profile",
    "dialect",
    "readonly",
    "session_timezone",
    "additional_table_filters",
    "additional_result_filter",
    "database",
    "format",
    "input_format",
    "compression",
    "select",
    "filter",
    "order",
    "sort",
    "page",
];

/// Whether `clickhouse.settings` may not set this.
pub fn is_pinned(name: &str) -> bool {
    RESERVED.contains(&name) || [ALWAYS, INSERT, DEDUPLICATE].concat().iter().any(|&(pinned, _)| pinned == name)
}

pub fn owned(settings: &[(&str, &str)]) -> impl Iterator<Item = (String, String)> {
    settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()))
}
