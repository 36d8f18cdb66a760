# The whole cluster on one machine. It sets up no TLS, so ports are published on loopback only.
#
#   infra/compose/make-secrets
#   docker compose -f infra/compose.yaml up --build --wait
#   export MINUTEBOOK_SERVER=127.0.0.1:7411 MINUTEBOOK_TOKEN=$(cat infra/secrets/token)

name: minutebook

x-container: &container
  build:
    context: ..
    dockerfile: infra/Dockerfile
  read_only: true
  tmpfs:
    - /tmp
    - /var/lib/minutebook:uid=10001,gid=10001,mode=0700
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  MINUTEBOOK_DATABASE_URL: postgresql://minutebook_service:${POSTGRES_SERVICE_PASSWORD:?run infra/compose/make-secrets}@postgres/minutebook
  MINUTEBOOK_KAFKA_BOOTSTRAP: kafka:19092
  MINUTEBOOK_KAFKA_TOPIC: minutebook.events
  MINUTEBOOK_KAFKA_REPLICATION: "1"
  MINUTEBOOK_MASTER_KEY_FILE: /run/secrets/master-key

x-server: &server
  <<: *container
  environment: *environment
  secrets: [master-key]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}
    kafka: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection('127.0.0.1', 7412); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    command: postgres -c max_connections=200
    environment:
      POSTGRES_DB: minutebook
      POSTGRES_USER: minutebook_owner
      POSTGRES_PASSWORD: ${POSTGRES_OWNER_PASSWORD:?run infra/compose/make-secrets}
      POSTGRES_SERVICE_PASSWORD: ${POSTGRES_SERVICE_PASSWORD:?run infra/compose/make-secrets}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./compose/service-role.sql:/docker-entrypoint-initdb.d/service-role.sql:ro
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the temporary server that runs the script above answers on the socket.
      test: pg_isready --host 127.0.0.1 --username minutebook_owner --dbname minutebook
      interval: 2s
      start_period: 60s

  kafka:
    image: apache/kafka:4.3.2
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      # A broker tells clients where to reconnect, and that differs inside and outside the network.
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    restart: unless-stopped
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 15s
      timeout: 15s
      start_period: 60s

  migrate:
    <<: *container
    command: migrate --grant minutebook_service
    environment:
      MINUTEBOOK_DATABASE_URL: postgresql://minutebook_owner:${POSTGRES_OWNER_PASSWORD:?run infra/compose/make-secrets}@postgres/minutebook
    depends_on:
      postgres: {condition: service_healthy}

  gateway:
    <<: *server
    command: serve --roles gateway --grpc 0.0.0.0:7411 --http 0.0.0.0:7412 --behind-proxy
    environment:
      <<: *environment
      MINUTEBOOK_HTTP_HOSTS: gateway # Its name to the other containers.
      MINUTEBOOK_TOKEN_FILE: /run/secrets/token
    secrets: [master-key, token]
    ports:
      - 127.0.0.1:7411:7411
      - 127.0.0.1:7412:7412
    # Not on Kafka: commands and watches go on without it.
    depends_on:
      migrate: {condition: service_completed_successfully}

  relay:
    <<: *server
    command: serve --roles relay,jobs,scheduler --http 0.0.0.0:7412 --behind-proxy
    environment:
      <<: *environment
      MINUTEBOOK_SIGNING_KEY_FILE: /run/secrets/signing-key
      MINUTEBOOK_CHECKPOINT_FOLDER: /var/lib/checkpoints
    secrets: [master-key, signing-key]
    volumes:
      - checkpoints:/var/lib/checkpoints

  projector:
    <<: *server
    command: serve --roles projector --http 0.0.0.0:7412 --behind-proxy
    deploy:
      replicas: 2

secrets:
  master-key:
    file: secrets/master.key
  signing-key:
    file: secrets/signing.key
  token:
    file: secrets/token

volumes:
  postgres:
  kafka:
  checkpoints:
