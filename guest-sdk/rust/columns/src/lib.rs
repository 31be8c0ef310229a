//! ClickHouse types, and exact conversions into columns of them.
