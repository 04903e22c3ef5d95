# Facemill as a cluster on one host. docs/deployment.md says how to start it, and how to add machines.

x-environment: &environment
  FACEMILL_DATABASE_URL: postgresql://facemill:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/facemill
  FACEMILL_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  FACEMILL_STORE_URL: ${FACEMILL_STORE_URL:-file:///store}
  FACEMILL_LOG: json
  AWS_ENDPOINT_URL:
  AWS_DEFAULT_REGION:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:

x-service: &service
  build: .
  environment: *environment
  init: true
  restart: unless-stopped
  stop_grace_period: 1m
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD, facemill, doctor, database, broker, store]
    interval: 1m
    timeout: 45s

x-worker-volumes: &worker-volumes
  - store:/store
  - models:/cache

x-project-volumes: &project-volumes
  - store:/store
  - models:/cache
  - project:/project
  - ${FACEMILL_SOURCES:-./sources}:/sources:ro

services:
  postgres:
    image: postgres:15-bookworm
    environment:
      POSTGRES_USER: facemill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    # A statement in the log could name someone who is later erased.
    command: [postgres, -c, max_connections=400, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    shm_size: 256mb
    restart: unless-stopped
    volumes: ["catalog:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, facemill]
      interval: 5s
      retries: 24

  redis:
    image: redis:7-bookworm
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    # It saves nothing: the catalog holds all work.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 5s
      retries: 24

  migrate:
    <<: *service
    command: [init]
    restart: "no"
    volumes: *project-volumes
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck: {disable: true}

  scheduler:
    <<: *service
    command: [scheduler]
    volumes: *project-volumes

  fetcher:
    <<: *service
    command: [worker, --queue, fetch, --processes, "${FETCH_PROCESSES:-8}"]
    volumes: *worker-volumes

  curator:
    <<: *service
    command: [worker, --queue, curate]
    volumes: *worker-volumes

  trainer:
    <<: *service
    profiles: [gpu]
    command: [worker, --queue, train]
    shm_size: 8gb
    volumes: *worker-volumes
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  cpu-trainer:
    <<: *service
    profiles: [cpu]
    command: [worker, --queue, train]
    shm_size: 2gb
    volumes: *worker-volumes

  dashboard:
    <<: *service
    command: [serve, --address, 0.0.0.0, --port, "8501"]
    environment:
      <<: *environment
      FACEMILL_PASSWORD: ${FACEMILL_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:8501:8501"]
    volumes: *project-volumes
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8501/_stcore/health')"]
      interval: 15s
      timeout: 10s
      start_period: 1m

volumes:
  catalog:
  store:
  models:
  project:
