# docker compose up                                    on the CPU
# docker compose --profile gpu up --scale worker=0     on an NVIDIA GPU
name: primacut

x-shared: &shared
  PRIMACUT_REDIS_URL: redis://redis:6379
  PRIMACUT_STORAGE_URL: s3://primacut
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  # Only these containers can reach the S3 server.
  AWS_ACCESS_KEY_ID: primacut
  AWS_SECRET_ACCESS_KEY: &s3-secret ${PRIMACUT_S3_SECRET:-primacut-internal}
  # Passed on from the shell or .env, where set.
  PRIMACUT_DOWNLOAD_IDLE_SECONDS:
  PRIMACUT_LEASE_SECONDS:
  PRIMACUT_MAX_ATTEMPTS:
  PRIMACUT_MAX_DURATION_SECONDS:
  PRIMACUT_MAX_FRAME_PIXELS:
  PRIMACUT_MAX_OPEN_JOBS:
  PRIMACUT_MAX_UPLOAD_BYTES:
  PRIMACUT_METHODS:
  PRIMACUT_PROBE_MEMORY_BYTES:
  PRIMACUT_PROBE_TIMEOUT_SECONDS:
  PRIMACUT_RETENTION_SECONDS:
  PRIMACUT_SOURCE_PRIVATE_HOSTS:
  PRIMACUT_THREADS:
  PRIMACUT_UPLOAD_IDLE_SECONDS:
  PRIMACUT_WEBHOOK_PRIVATE_HOSTS:
  PRIMACUT_WEBHOOK_SECRET:
  PRIMACUT_WORKER_PROCESSES:

x-role: &role
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis: {condition: service_healthy}
    s3: {condition: service_healthy}

services:
  api:
    <<: *role
    build: {context: ., dockerfile: Dockerfile.api}
    command: [primacut, api, --host, 0.0.0.0, --port, "8000"]
    # The same variable publishes the port and makes the API require keys.
    ports: ["${PRIMACUT_PUBLISHED_HOST:-127.0.0.1}:${PRIMACUT_PORT:-8000}:8000"]
    environment:
      <<: *shared
      PRIMACUT_PUBLISHED_HOST: ${PRIMACUT_PUBLISHED_HOST:-127.0.0.1}
      PRIMACUT_API_KEYS:
      PRIMACUT_ALLOW_KEYLESS:
      PRIMACUT_ROOT_PATH:
      PRIMACUT_SESSION_SECONDS:

  worker:
    <<: *role
    build: {context: ., dockerfile: Dockerfile.gpu-worker, args: {TORCH: cpu}}
    command: [primacut, worker]
    environment:
      <<: *shared
      PRIMACUT_DEVICE: cpu

  gpu-worker:
    <<: *role
    profiles: [gpu]
    build: {context: ., dockerfile: Dockerfile.gpu-worker}
    command: [primacut, worker]
    environment:
      <<: *shared
      PRIMACUT_DEVICE: cuda
    deploy:
      resources:
        reservations:
          # `video` mounts the driver's NVDEC library.
          devices: [{driver: nvidia, count: 1, capabilities: [gpu, compute, utility, video]}]

  redis:
    image: redis:8-alpine
    user: redis
    restart: unless-stopped
    command: [redis-server, --port, "6379", --dir, /data, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 3s
      start_period: 60s

  # The image's entry point drops to its own unprivileged user.
  s3:
    image: chrislusf/seaweedfs:4.60
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -master.volumePreallocate=false
      - -volume.max=0
      # The master, volume and filer ports have no authentication, so they stay on loopback.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
      - -s3.port.lance=0
    environment:
      AWS_ACCESS_KEY_ID: primacut
      AWS_SECRET_ACCESS_KEY: *s3-secret
    volumes: ["s3:/data"]
    healthcheck:
      # SeaweedFS syncs a write only under a path rule, which no flag sets. The first check sets it,
      # so the API and the workers start only once it is in effect.
      test:
        - CMD-SHELL
        - >-
          wget -q -O /dev/null http://127.0.0.1:8333/healthz && { test -e /tmp/fsync-enabled || {
          echo 'fs.configure -locationPrefix=/buckets/ -fsync -apply'
          | weed shell -master=127.0.0.1:9333 | grep '"fsync": *true' && touch /tmp/fsync-enabled; }; }
      interval: 3s
      start_period: 60s

volumes:
  redis:
  s3:
