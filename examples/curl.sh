#!/bin/sh
# Calls a running proxy. Start it first, with `make serve`.
set -eu
PROXY=${PROXY:-http://127.0.0.1:8100}

# A whole reply: the verdict is its `usvt` key, and the x-usvt-* headers sum it up.
curl -sS --include "$PROXY/v1/chat/completions" -H 'content-type: application/json' \
  -d '{"model": "any", "max_tokens": 40, "messages": [{"role": "user", "content": "Name two rivers."}]}'
echo

# A stream: the verdict is on the chunk that ends it.
curl -sS --no-buffer "$PROXY/v1/chat/completions" -H 'content-type: application/json' \
  -d '{"model": "any", "max_tokens": 8, "stream": true, "messages": [{"role": "user", "content": "Name a sea."}]}'

# Scores alone, with no model call.
curl -sS "$PROXY/usvt/score" -H 'content-type: application/json' \
  -d '{"input": ["Their tax plan will not work.", "Those people are a plague on this town."]}'
echo
