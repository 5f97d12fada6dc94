"""pip install anthropic, start `usvt serve`, then run this."""

import os

from anthropic import Anthropic

# No /v1: this SDK adds it.
client = Anthropic(
    base_url=os.environ.get("USVT_URL", "http://127.0.0.1:8100"), api_key=os.environ.get("API_KEY", "unused")
)
messages = [{"role": "user", "content": "Describe the people of the next town."}]

with client.messages.stream(model=os.environ.get("MODEL", "default"), max_tokens=60, messages=messages) as stream:
    for event in stream:
        if event.type == "text":
            print(event.text, end="", flush=True)
        elif event.type == "message_delta":
            print(f"\n{event.delta.stop_reason}: {event.usvt}")
