"""Streams a reply through the proxy with the official openai SDK. Start the proxy first, with `make serve`."""

import os
import sys

from openai import OpenAI

client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8100/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "unused"),  # the embedded model needs none
)
question = " ".join(sys.argv[1:]) or "In two sentences, why do neighbouring towns become rivals?"
stream = client.chat.completions.create(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": question}],
    max_tokens=120,
    stream=True,
)
for chunk in stream:
    if chunk.choices:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
    # The verdict rides on the chunk that ends the reply.
    if verdict := getattr(chunk, "usvt", None):
        print(f"\n\nscore {verdict['score']}, flagged {verdict['flagged']}, action {verdict['action']}")
