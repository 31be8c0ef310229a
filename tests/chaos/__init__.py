"""Three real hosts on real servers under random faults, judged by reading Kafka itself."""
