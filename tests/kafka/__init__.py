"""Records in: topics, groups, batches and brokers."""
