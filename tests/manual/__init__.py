"""The manual, the examples and the packages."""
