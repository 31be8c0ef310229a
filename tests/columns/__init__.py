"""Column types and their values."""
