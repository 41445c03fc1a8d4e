# rowline, Kafka, PostgreSQL and Marquez on one machine. See docs/deploy.md.
name: rowline

services:
  rowline:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    command:
      - serve
      - --host=0.0.0.0
      - --port=5050
      - --watch=/lake
      - --queue=kafka://kafka:9092/lineage
      - --cursors=postgresql://rowline@postgres:5432/rowline
      - --sink=marquez+http://marquez:5000?name=marquez
    environment:
      ROWLINE_WRITE_TOKEN: ${ROWLINE_WRITE_TOKEN:?choose a token for producers}
      ROWLINE_READ_TOKEN: ${ROWLINE_READ_TOKEN:?choose a token for readers}
      PGPASSWORD: ${DATABASE_PASSWORD:?choose a password for PostgreSQL}
    ports: ["127.0.0.1:5050:5050"]
    volumes:
      - ${LAKE:-../../examples/lake}:/lake:ro
      - rowline:/var/lib/rowline
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:5050/readyz")
      interval: 10s
      timeout: 10s
      start_period: 60s
    # Marquez is not waited for: its events stay queued until it answers.
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}
    stop_grace_period: 60s
    restart: unless-stopped

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      # With no replica, only the disk makes an acknowledged event durable.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
      KAFKA_LOG_RETENTION_HOURS: "720"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --list, "--bootstrap-server=kafka:9092"]
      interval: 15s
      timeout: 15s
      start_period: 60s
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: rowline
      POSTGRES_DB: rowline
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?choose a password for PostgreSQL}
    volumes:
      - ./marquez.sql:/docker-entrypoint-initdb.d/marquez.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which stays closed while the image sets the databases up.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=rowline]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  marquez:
    image: marquezproject/marquez:0.51.1
    environment:
      MARQUEZ_CONFIG: /etc/marquez.yml
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?choose a password for PostgreSQL}
    volumes: ["./marquez.yml:/etc/marquez.yml:ro"]
    depends_on:
      postgres: {condition: service_healthy}
    restart: unless-stopped

  marquez-web:
    image: marquezproject/marquez-web:0.51.1
    environment:
      MARQUEZ_HOST: marquez
      MARQUEZ_PORT: "5000"
      WEB_PORT: "3000"
      REACT_APP_ADVANCED_SEARCH: "false"
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [marquez]
    restart: unless-stopped

volumes:
  kafka:
  postgres:
  rowline:
