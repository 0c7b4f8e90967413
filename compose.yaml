# Three replicas behind one port, a LiteLLM gateway and PostgreSQL. See docs/operations.md.
name: aisoc-cost

x-ledger: &ledger
  AISOC_DATABASE_URL: postgresql://aisoc@postgres:5432/aisoc
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env to a long random text}

services:
  front:
    image: nginx:1.28-alpine
    restart: unless-stopped
    ports: ["${AISOC_LISTEN:-127.0.0.1:8400}:8400"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]

  replica:
    build: {context: ., target: aisoc-cost}
    restart: unless-stopped
    deploy: {replicas: 3}
    # Calls in progress get 30 seconds.
    stop_grace_period: 40s
    # For pins, default caps and any other setting.
    env_file: [{path: .env, required: false}]
    environment:
      <<: *ledger
      # Only the front can reach a replica, and it says who called.
      AISOC_TRUSTED_PROXIES: "*"
      LLM_GATEWAY_URL: http://gateway:4000
      LITELLM_MASTER_KEY: ${LITELLM_MASTER_KEY:?set it in .env to sk- and a long random text}
    depends_on:
      postgres: {condition: service_healthy}
      gateway: {condition: service_healthy}
      # Services stop in the reverse of this order. Draining calls and their callbacks still pass through the front.
      front: {condition: service_started}

  # Makes the key for the gateway's callback, unless the ledger knows the one that is there.
  callback-key:
    build: {context: ., target: aisoc-cost}
    entrypoint: [sh, /callback-key.sh, /callback/key]
    environment: *ledger
    volumes: ["./deploy/callback-key.sh:/callback-key.sh:ro", "callback:/callback"]
    depends_on:
      postgres: {condition: service_healthy}

  gateway:
    build: {context: ., target: gateway}
    restart: unless-stopped
    entrypoint:
      - sh
      - -c
      - AISOC_CALLBACK_AUTHORIZATION="Bearer $$(cat /callback/key)" exec litellm --config /gateway.yaml --port 4000
    environment:
      LITELLM_MASTER_KEY: ${LITELLM_MASTER_KEY:?set it in .env to sk- and a long random text}
      # A replica that is stopping waits two seconds for the callback of its last call.
      DEFAULT_FLUSH_INTERVAL_SECONDS: "1"
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    volumes:
      - ./deploy/gateway.yaml:/gateway.yaml:ro
      - ./src/aisoc_cost/routing/litellm/hooks/aisoc_cost_hook.py:/aisoc_cost_hook.py:ro
      - callback:/callback:ro
    # Its errors can quote prompts.
    logging: {driver: none}
    depends_on:
      callback-key: {condition: service_completed_successfully}

  postgres:
    image: postgres:15
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    shm_size: 256mb
    environment:
      POSTGRES_USER: aisoc
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env to a long random text}
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the first start's temporary server answers on the socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, aisoc]
      interval: 2s
      retries: 30

volumes:
  ledger:
  callback:
