"""Tables, replicas, shards, and what the server answers."""
