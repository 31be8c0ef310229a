//! What a config means. `tests/test_config.py` has the bad ones, each with its message.
