FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home aisoc && install -d -o aisoc -m 700 /data /callback

# LiteLLM for compose.yaml, with the same pins as the bundled gateway.
FROM base AS gateway
COPY src/aisoc_cost/routing/litellm/constraints.txt /constraints.txt
# hadolint ignore=DL3013
RUN pip install --constraint /constraints.txt 'litellm[proxy]' httptools google-auth
ENV LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_MODE=PRODUCTION LITELLM_LOG=ERROR DEFAULT_FLUSH_INTERVAL_SECONDS=1
USER 10001
HEALTHCHECK --interval=5s --start-period=120s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4000/health/liveliness')"]
ENTRYPOINT ["litellm"]

FROM base AS aisoc-cost
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN pip install --constraint /source/constraints.txt /source
ENV AISOC_DATA_DIR=/data AISOC_CACHE_DIR=/data/cache AISOC_LOG_FORMAT=json
USER 10001
EXPOSE 8400
# With no LLM_GATEWAY_URL, the first start installs the gateway.
HEALTHCHECK --interval=5s --start-period=300s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8400/healthz')"]
ENTRYPOINT ["aisoc-cost"]
CMD ["up", "--host", "0.0.0.0"]
