"""The process: its config, connections, memory, reloads and routes."""
