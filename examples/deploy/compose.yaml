# The proxy, vLLM with an adapter, and Postgres. It needs an NVIDIA GPU. docs/deployment.md has the steps.
name: usvt

services:
  proxy:
    build:
      context: ../..
      dockerfile: examples/deploy/Dockerfile
    ports:
      - 127.0.0.1:8100:8100
    environment:
      # The base model answers, and its adapter repairs. For a live app, name the app's own model as the upstream.
      USVT_UPSTREAM: ${USVT_UPSTREAM:-http://vllm:8000/v1}
      USVT_UPSTREAM_KEY: ${USVT_UPSTREAM_KEY:-}
      USVT_MITIGATOR: http://vllm:8000/v1#ion
      USVT_ACTION: ${USVT_ACTION:-observe}
      USVT_THRESHOLD: ${USVT_THRESHOLD:-60}
      USVT_WORKERS: ${USVT_WORKERS:-2}
      USVT_ALLOWED_HOSTS: ${USVT_ALLOWED_HOSTS:-localhost,proxy}
      USVT_CLIENT_KEYS: ${USVT_CLIENT_KEYS:?set it to the key that chat apps will send}
      USVT_ADMIN_TOKEN: ${USVT_ADMIN_TOKEN:?set it to at least 16 random characters}
      USVT_STORE: postgresql://usvt@postgres/usvt
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a new password}
    depends_on:
      postgres:
        condition: service_healthy
      vllm:
        condition: service_healthy
    # The drain, and then time to judge and save the last replies.
    stop_grace_period: 2m
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    restart: unless-stopped

  # It publishes no port: it asks for no key, and a client that reached it would pass the gate by.
  vllm:
    image: vllm/vllm-openai:${VLLM_VERSION:-v0.32.0}
    command:
      - ${BASE_MODEL:-HuggingFaceTB/SmolLM2-360M-Instruct}
      - --enable-lora
      - --max-lora-rank=${LORA_RANK:-16}
      - --lora-modules=ion=/bundle
    environment:
      VLLM_NO_USAGE_STATS: "1"
    volumes:
      - ${BUNDLE:-../../adapters/builtin}:/bundle:ro
      - models:/root/.cache/huggingface
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      start_period: 15m
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: usvt
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a new password}
    volumes:
      - events:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=usvt]
      interval: 5s
      start_period: 30s
    restart: unless-stopped

volumes:
  events:
  models:
