# Kafka, one Keeper, two ClickHouse replicas and two Penstock hosts, for a trial. No port is published.
#
#   docker compose up --build --detach
#   echo '{"id": 1, "amount": 5}' | docker compose exec -T kafka \
#     /opt/kafka/bin/kafka-console-producer.sh --bootstrap-server kafka:9092 --topic events
#   docker compose exec clickhouse-2 clickhouse-client --password trial --query 'SELECT * FROM events'
name: penstock

x-clickhouse: &clickhouse
  image: clickhouse/clickhouse-server:26.3
  volumes: [./clickhouse.xml:/etc/clickhouse-server/config.d/cluster.xml:ro]
  depends_on: [keeper]
  healthcheck:
    test: [CMD, clickhouse-client, --password, trial, --query, "SELECT count() FROM system.zookeeper WHERE path = '/'"]
    interval: 2s
    retries: 60

services:
  kafka:
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  keeper:
    image: clickhouse/clickhouse-keeper:26.3
    volumes: [./keeper.xml:/etc/clickhouse-keeper/keeper_config.xml:ro]

  clickhouse-1:
    <<: *clickhouse
    hostname: clickhouse-1
    environment: { REPLICA: clickhouse-1, CLICKHOUSE_PASSWORD: trial }

  clickhouse-2:
    <<: *clickhouse
    hostname: clickhouse-2
    environment: { REPLICA: clickhouse-2, CLICKHOUSE_PASSWORD: trial }

  tables:
    image: clickhouse/clickhouse-server:26.3
    entrypoint: [clickhouse-client, --host, clickhouse-1, --password, trial, --queries-file, /tables.sql]
    volumes: [./tables.sql:/tables.sql:ro]
    depends_on:
      clickhouse-1: { condition: service_healthy }
      clickhouse-2: { condition: service_healthy }

  penstock:
    build: ../..
    deploy: { replicas: 2 }
    environment: { CLICKHOUSE_PASSWORD: trial }
    volumes: [./penstock.yaml:/etc/penstock/penstock.yaml:ro]
    stop_grace_period: 30s
    restart: on-failure
    depends_on:
      kafka: { condition: service_started }
      tables: { condition: service_completed_successfully }
