kafka:
  brokers: kafka:9092
clickhouse:
  url: [http://clickhouse-1:8123, http://clickhouse-2:8123]
  password: ${CLICKHOUSE_PASSWORD:-}
  cluster: main
http: :9464
pipelines:
  events:
    topics: [events]
    tables: [events]
    plugin: json
