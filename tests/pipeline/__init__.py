"""One pipeline, from its start to its end."""
