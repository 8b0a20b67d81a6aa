# Kafka and Redis for a cluster on one machine:
#
#   echo "ROTA_REDIS_PASSWORD=$(openssl rand -hex 16)" > compose/.env
#   docker compose -f compose/compose.yaml up --wait
#
# Kafka asks for no credentials, and whoever can write the log can run code as anyone. Keep it on
# loopback, on a machine whose every local user you trust.
name: rota

services:
  kafka:
    image: apache/kafka:${ROTA_KAFKA_VERSION:-4.1.0}
    restart: unless-stopped
    ports:
      - 127.0.0.1:${ROTA_KAFKA_PORT:-9092}:9092
    environment:
      # Fixed, so that a new container accepts the old volume.
      CLUSTER_ID: cm90YS1jb21wb3NlLTAwMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: HOST://:9092,CONTROLLER://127.0.0.1:9093,INTERNAL://127.0.0.1:9094
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${ROTA_KAFKA_PORT:-9092},INTERNAL://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A lone broker has no replica to fall back on after a power cut.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
      # A topic that appeared by itself would forget events after seven days.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test:
        - CMD
        - /opt/kafka/bin/kafka-cluster.sh
        - cluster-id
        - --bootstrap-server
        - 127.0.0.1:9094
      interval: 30s
      timeout: 20s
      start_period: 90s
      start_interval: 2s

  redis:
    image: redis:8
    restart: unless-stopped
    ports:
      - 127.0.0.1:${ROTA_REDIS_PORT:-6379}:6379
    environment:
      REDISCLI_AUTH: &password ${ROTA_REDIS_PASSWORD:?choose a password for Redis}
    # No persistence: the views are rebuilt from the log.
    command: [redis-server, --save, "", --requirepass, *password]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 10s
      timeout: 5s
      start_period: 20s
      start_interval: 1s

volumes:
  kafka:
