# The pipeline of `./dev demo`. Its tables are in tables.sql.
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
  options:
    # Optional. A restarted host with the same id gets its partitions back at once. Each host needs its own.
    group.instance.id: flights-1
clickhouse:
  url: ${CLICKHOUSE_URL:-http://localhost:8123}
  database: ${DATABASE:-default}
http: ${STATUS_ADDRESS:-127.0.0.1:9464}
pipelines:
  flights:
    topics: ["${TOPIC:-flights}"]
    tables: [flights]
    plugin: json
    block: { max_wait: 500ms }
