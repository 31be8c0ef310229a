"""What a plugin can and cannot do."""
