# Needs POSTGRES_PASSWORD and EXAMLENS_API_KEYS, from the environment or a .env file.
# The password goes into a URL, so make it of letters and digits: `openssl rand -hex 24`.

x-environment: &environment
  # PostgreSQL has no certificate here, and only the private Compose network reaches it.
  EXAMLENS_DATABASE_URL: postgresql://examlens:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@postgres:5432/examlens?sslmode=disable
  EXAMLENS_BROKER_URL: redis://redis:6379/0
  EXAMLENS_CONCURRENCY: ${EXAMLENS_CONCURRENCY:-}
  EXAMLENS_LEASE_SECONDS: ${EXAMLENS_LEASE_SECONDS:-}
  EXAMLENS_DEADLINE_SECONDS: ${EXAMLENS_DEADLINE_SECONDS:-}
  EXAMLENS_SHARD_ANSWERS: ${EXAMLENS_SHARD_ANSWERS:-}
  EXAMLENS_ROOT_PATH: ${EXAMLENS_ROOT_PATH:-}
  EXAMLENS_BODY_TIMEOUT_SECONDS: ${EXAMLENS_BODY_TIMEOUT_SECONDS:-}
  EXAMLENS_REPORT_WAIT_SECONDS: ${EXAMLENS_REPORT_WAIT_SECONDS:-}
  EXAMLENS_MAX_UPLOAD_BYTES: ${EXAMLENS_MAX_UPLOAD_BYTES:-}
  EXAMLENS_MAX_JSON_BYTES: ${EXAMLENS_MAX_JSON_BYTES:-}
  EXAMLENS_MAX_EXAMINEES: ${EXAMLENS_MAX_EXAMINEES:-}
  EXAMLENS_MAX_ITEMS: ${EXAMLENS_MAX_ITEMS:-}
  EXAMLENS_MAX_ANSWERS: ${EXAMLENS_MAX_ANSWERS:-}
  EXAMLENS_MAX_RATINGS: ${EXAMLENS_MAX_RATINGS:-}
  EXAMLENS_CACHE_BYTES: ${EXAMLENS_CACHE_BYTES:-}

x-examlens: &examlens
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment: *environment
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  api:
    <<: *examlens
    command: ["examlens", "serve", "--host", "0.0.0.0", "--port", "8000"]
    environment:
      <<: *environment
      EXAMLENS_API_KEYS: ${EXAMLENS_API_KEYS:?set EXAMLENS_API_KEYS to name:write:secret}
      EXAMLENS_WEBHOOK_URL: ${EXAMLENS_WEBHOOK_URL:-}
      EXAMLENS_WEBHOOK_SECRET: ${EXAMLENS_WEBHOOK_SECRET:-}
      # For webhooks. Without a value here, each is passed only if it is set.
      HTTP_PROXY:
      HTTPS_PROXY:
      NO_PROXY:
      SSL_CERT_FILE:
    volumes:
      - "${SSL_CERT_FILE:-/dev/null}:${SSL_CERT_FILE:-/run/no-certificates}:ro"
    ports:
      # Plain HTTP, so only this host can connect by default.
      - "${EXAMLENS_BIND_ADDRESS:-127.0.0.1}:${EXAMLENS_PORT:-8000}:8000"

  worker:
    <<: *examlens
    command: ["examlens", "worker"]
    environment:
      <<: *environment
      EXAMLENS_QUEUES:
    healthcheck:
      disable: true

  migrate:
    <<: *examlens
    command: ["examlens", "migrate"]
    restart: "no"
    healthcheck:
      disable: true
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    # Another major version cannot open the volume. See docs/deployment.md.
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: examlens
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the image opens only once it has set the database up.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "examlens"]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds nothing that matters: the database owns the jobs.
    command: ["redis-server", "--save", "", "--appendonly", "no"]
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s
      retries: 30

volumes:
  database:
