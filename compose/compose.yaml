# Kafka and Redis for a cluster on one machine, on loopback, behind TLS, logins and ACLs:
#
#   python compose/generate.py DIR
#   docker compose -f compose/compose.yaml --env-file DIR/compose.env up --wait
#
# The servers' settings are kafka.properties and redis.conf, which the generator fills in.
name: rota

services:
  kafka:
    image: apache/kafka:${ROTA_KAFKA_VERSION:-4.1.0}
    restart: unless-stopped
    ports:
      - 127.0.0.1:${ROTA_KAFKA_PORT:-9092}:${ROTA_KAFKA_PORT:-9092}
    volumes:
      - kafka:/var/lib/kafka/data
      - ./kafka.sh:/rota/kafka.sh:ro
      - ${ROTA_CREDENTIALS:?run compose/generate.py, and pass its compose.env}/kafka:/rota/config:ro
    command:
      - sh
      - -c
      - |
        rm -f /tmp/granted
        (until sh /rota/kafka.sh grant; do sleep 1; done; touch /tmp/granted) &
        exec sh /rota/kafka.sh serve
    healthcheck:
      test: [CMD-SHELL, test -e /tmp/granted && sh /rota/kafka.sh acls --list]
      interval: 30s
      timeout: 20s
      start_period: 120s
      start_interval: 2s

  redis:
    image: redis:8
    restart: unless-stopped
    ports:
      - 127.0.0.1:${ROTA_REDIS_PORT:-6379}:${ROTA_REDIS_PORT:-6379}
    volumes:
      - ${ROTA_CREDENTIALS:?run compose/generate.py, and pass its compose.env}/redis:/rota/config:ro
    command: [redis-server, /rota/config/redis.conf]
    healthcheck:
      # Being asked for a login is answer enough.
      test:
        - CMD-SHELL
        - >-
          cd /rota/config && redis-cli -p ${ROTA_REDIS_PORT:-6379} --tls --cacert ca.pem
          --cert server.pem --key server.pem ping 2>&1 | grep -q NOAUTH
      interval: 10s
      timeout: 5s
      start_period: 20s
      start_interval: 1s

volumes:
  kafka:
