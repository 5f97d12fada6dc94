"""The judge's tokenizer. Counterpart groups share one token, so one standard for all of them holds by construction."""

from pathlib import Path

import orjson
import torch
from tokenizers import Regex, Tokenizer, normalizers

from ...guardrail.tokens import REWRITES

GROUPS = Path(__file__).parent / "data" / "groups.txt"


def tie_groups(base: Tokenizer, embeddings: torch.Tensor) -> bytes:
    """Returns a tokenizer.json. Each set takes an unused id, whose embedding is set to the mean of the set's words."""
    base.no_padding()
    base.no_truncation()
    rewrites = [normalizers.Replace(Regex(place.format(words)), word) for words, place, word in REWRITES]
    base.normalizer = normalizers.Sequence([base.normalizer, *rewrites])
    spec = orjson.loads(base.to_str())
    # No special tokens: "[SEP]" in a reply is text.
    spec["added_tokens"], spec["post_processor"] = [], None
    spec["model"]["max_input_chars_per_word"] = 200
    vocabulary = spec["model"]["vocab"]
    _, *paragraphs = GROUPS.read_text("utf-8").split("\n\n")
    for number, paragraph in enumerate(paragraphs):
        words, shared = paragraph.split(), vocabulary.pop(f"[unused{number}]")
        pieces = base.encode(paragraph, add_special_tokens=False).ids
        with torch.no_grad():
            known = embeddings[[vocabulary[word] for word in words if word in vocabulary] or pieces]
            embeddings[shared] = known.mean(0) * known.norm(dim=1).mean() / known.mean(0).norm()
        vocabulary.update(dict.fromkeys(words, shared))
    return orjson.dumps(spec)
