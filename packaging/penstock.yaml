# yaml-language-server: $schema=/usr/share/penstock/penstock.schema.json
# The manual is in /usr/share/doc/penstock. Variables come from /etc/penstock/environment.
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
clickhouse:
  url: ${CLICKHOUSE_URL:-http://localhost:8123}
  password: ${CLICKHOUSE_PASSWORD:-}
http: 127.0.0.1:9464
pipelines:
  events:
    topics: [events]
    tables: [events]
    plugin: json
