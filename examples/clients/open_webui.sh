#!/bin/sh
# pip install open-webui, start `usvt serve`, run this, and open http://127.0.0.1:8080.
# Open WebUI reads these on its first start. Later, change them in Admin Settings > Connections.
export OPENAI_API_BASE_URL="${USVT_URL:-http://127.0.0.1:8100}/v1"
# One of the proxy's client keys if it has any, and otherwise the upstream's.
export OPENAI_API_KEY="${API_KEY:-unused}"
# Labels title, tag and follow-up calls, which keeps them out of the dashboard's statistics. They are still gated.
export OPENAI_API_CONFIGS='{"0": {"headers": {"X-Usvt-Task": "{{TASK}}"}}}'
# Otherwise every chat carries Open WebUI's built-in tools. An hf: model refuses such a request, and a flagged reply to
# it is blocked instead of repaired. Leave this out if you need native tool calls.
export DEFAULT_MODEL_PARAMS='{"function_calling": "legacy"}'
export ENABLE_OLLAMA_API=false
exec open-webui serve --host 127.0.0.1 --port "${PORT:-8080}"
