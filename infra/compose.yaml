# A fleet on one machine, with its traces in Jaeger:
#   PLATEAU_API_KEY=$(openssl rand -hex 24) docker compose -f infra/compose.yaml up --build
name: plateau

x-plateau: &plateau
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  depends_on:
    redis:
      condition: service_healthy

x-environment: &environment
  PLATEAU_REDIS: redis://redis:6379
  OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318

services:
  api:
    <<: *plateau
    build: { context: .., dockerfile: infra/Dockerfile, target: api }
    image: plateau:api
    environment:
      <<: *environment
      PLATEAU_API_KEY: ${PLATEAU_API_KEY:?choose a key for callers to send}
      # These pass through from your shell when they are set there.
      PLATEAU_WEBHOOK_SECRET:
      PLATEAU_WEBHOOK_ALLOW:
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["data:/data"]
    healthcheck:
      test: [CMD, node, -e, "fetch('http://127.0.0.1:8080/readyz').then((r) => process.exit(r.ok ? 0 : 1))"]
      interval: 10s

  worker:
    <<: *plateau
    build: { context: .., dockerfile: infra/Dockerfile, target: cpu }
    image: plateau:cpu
    command: [worker]
    environment:
      <<: *environment
      PLATEAU_MODEL:
      PLATEAU_MAX_MEMORY:
      HF_TOKEN:
    volumes: ["models:/models"]
    # Longer than --drain-timeout, so that unfinished jobs are handed back.
    stop_grace_period: 40s

  redis:
    image: redis:7.4
    restart: unless-stopped
    command:
      [
        redis-server,
        --appendonly,
        "yes",
        --appendfsync,
        always,
        --maxmemory-policy,
        noeviction,
        --hash-max-ziplist-value,
        "16384",
        --save,
        "",
      ]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

  collector:
    image: otel/opentelemetry-collector-contrib:0.135.0
    restart: unless-stopped
    volumes: ["./collector.yaml:/etc/otelcol-contrib/config.yaml:ro"]
    ports: ["127.0.0.1:8889:8889"]

  jaeger:
    image: jaegertracing/all-in-one:1.73.0
    restart: unless-stopped
    command: [--memory.max-traces=50000]
    ports: ["127.0.0.1:16686:16686"]

volumes:
  data:
  models:
  redis:
