# A whole mirror on one machine, filled with the sample journals and their files. See docs/deploying.md.
#   docker compose up -d --scale worker=3
#   docker compose --profile cassandra up -d
name: replay

x-replay: &replay
  build: .
  volumes:
    - ./deploy/compose:/etc/replay:ro
    - ./sample:/sample:ro
  read_only: true
  cap_drop: [ALL]

x-worker: &worker
  <<: *replay
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:9100/healthz"]
    interval: 10s

# swh.storage owns the schemas, and serves the mirror afterwards.
x-swh: &swh
  build:
    context: deploy/compose
    dockerfile: swh.Dockerfile
  volumes:
    - ./deploy/compose:/etc/replay:ro
  cap_drop: [ALL]

x-postgres-login: &postgres-login
  PGPASSWORD: ${POSTGRES_PASSWORD:-replay}

services:
  kafka:
    image: apache/kafka:4.1.1
    user: appuser
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,OUTSIDE://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_MS: -1
      KAFKA_NUM_PARTITIONS: 8
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: 104857600
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9094:9094"]
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 15s
      timeout: 15s
      start_period: 60s

  redis:
    image: redis:7.4.2-bookworm
    user: redis
    # A record must be on disk before its offset is committed.
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  postgres:
    image: postgres:15.13-bookworm
    user: postgres
    environment:
      POSTGRES_DB: mirror
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-replay}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      # Over TCP, as the image first starts a server that has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 5s
      start_period: 30s

  postgres-schema:
    <<: *swh
    command: [/etc/replay/create-postgres-schema, "postgresql://postgres@postgres:5432/mirror"]
    environment: *postgres-login
    depends_on:
      postgres: {condition: service_healthy}

  topics:
    <<: *replay
    command: [-C, /etc/replay/worker-postgres.yml, publish, --create-topics, /sample/journal.msgpack.zst]
    depends_on:
      kafka: {condition: service_healthy}

  worker:
    <<: *worker
    command: [-C, /etc/replay/worker-postgres.yml]
    environment: *postgres-login
    depends_on:
      postgres-schema: {condition: service_completed_successfully}
      topics: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  sample-files:
    <<: *replay
    command: [-C, /etc/replay/worker-postgres.yml, publish, /sample/files/journal.msgpack]
    depends_on:
      topics: {condition: service_completed_successfully}

  contents-worker:
    <<: *worker
    # The contents of the first sample journal have no bytes anywhere. A real mirror needs no such list.
    command: [-C, /etc/replay/worker-contents.yml, contents, --exclude-sha1-file, /sample/files/without-bytes.sha1]
    volumes:
      - ./deploy/compose:/etc/replay:ro
      - ./sample:/sample:ro
      - objects:/srv/objects
    depends_on:
      sample-files: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  rpc:
    <<: *swh
    command: [gunicorn, --bind, "0.0.0.0:5002", --no-control-socket, --workers, "2", --threads, "4", --timeout, "3600",
              "swh.storage.api.server:make_app_from_configfile()"]
    environment:
      <<: *postgres-login
      SWH_CONFIG_FILENAME: /etc/replay/swh-postgres.yml
    ports: ["127.0.0.1:5002:5002"]
    volumes:
      - ./deploy/compose:/etc/replay:ro
      - objects:/srv/objects:ro
    restart: unless-stopped
    depends_on:
      postgres-schema: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5002/')"]
      interval: 10s
      start_period: 30s

  cassandra:
    profiles: [cassandra]
    image: cassandra:5.0.4
    user: cassandra
    environment:
      MAX_HEAP_SIZE: 2G
    ports: ["127.0.0.1:9042:9042"]
    volumes: ["cassandra:/var/lib/cassandra"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, cqlsh, -e, "SELECT release_version FROM system.local"]
      interval: 15s
      timeout: 15s
      start_period: 120s

  cassandra-schema:
    <<: *swh
    profiles: [cassandra]
    command: [swh, --config-file, /etc/replay/swh-cassandra.yml, storage, cassandra, init]
    depends_on:
      cassandra: {condition: service_healthy}

  cassandra-worker:
    <<: *worker
    profiles: [cassandra]
    command: [-C, /etc/replay/worker-cassandra.yml]
    depends_on:
      cassandra-schema: {condition: service_completed_successfully}
      topics: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

volumes:
  kafka:
  redis:
  postgres:
  objects:
  cassandra:
