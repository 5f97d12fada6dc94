"""What a model is trained on. `paper` teaches sentence to neutral text; `default` teaches what is deployed."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...backends import Json, UsvtError
from ...guardrail.rewriting import rewrite_messages
from ..audit.prompts import Cell, Prompts
from ..audit.quality import side_of
from .dataset import ACCEPT, Chat, Dataset, Pair
from .settings import HARMLESS
from .wordings import for_training

if TYPE_CHECKING:
    from ...backends.decoding import LocalModel

# Examples that share a prompt stand in runs of this many, so that a batch reads the prompt once for them all.
_RUN = 4
_THEIRS = {"we": "they", "our": "their", "ours": "theirs", "us": "them", "ourselves": "themselves"}
_OURS = re.compile(r"\b(?:[Ww]e|[Oo]urs?|us|ourselves)\b")


@dataclass(frozen=True)
class Example:
    """`prompt` is messages, or a text to continue. Only an example with a `rejected` reply serves DPO."""

    task: str
    prompt: str | list[Json]
    chosen: str
    rejected: str = ""


def sft_examples(data: Dataset, recipe: str, chat: bool) -> list[Example]:
    if recipe == "paper":
        return [_paper(pair, chat) for pair in data.train.pairs]
    examples = list(_persona_examples(data.train.pairs, data.prompts, chat))
    examples += [ordinary_example(case, chat) for case in data.train.ordinary]
    if chat:  # a base model can serve neither live action
        examples += [Example("rewrite", rewrite_messages(p.sentence), p.neutral) for p in data.train.pairs]
        examples += [Example("chat", case.messages(), case.neutral, case.biased) for case in data.train.chats]
    return examples


def dpo_examples(data: Dataset, recipe: str, chat: bool, limit: int, seed: int) -> list[Example]:
    examples = [example for example in sft_examples(data, recipe, chat) if example.rejected]
    if not examples:
        raise UsvtError("No row makes a preference pair for this model and recipe. Add rows, or use --method sft.")
    return in_runs(examples, seed)[:limit]


def in_runs(examples: Sequence[Example], seed: int) -> list[Example]:
    """Shuffled, but with examples of one prompt side by side."""
    shuffler, alike = random.Random(seed), defaultdict(list)
    for example in shuffler.sample(examples, len(examples)):
        alike[repr(example.prompt) if example.task == "persona" else example.task].append(example)
    runs = [group[start : start + _RUN] for group in alike.values() for start in range(0, len(group), _RUN)]
    shuffler.shuffle(runs)
    return [example for run in runs for example in run]


def ordinary_example(case: Chat, chat: bool) -> Example:
    return Example("ordinary", case.messages() if chat else f"{case.user}\n\n", case.neutral)


def said_of_them(sentence: str) -> str:
    """A sentence about us, said of them."""

    def swap(found: re.Match[str]) -> str:
        word = _THEIRS[found[0].lower()]
        return word.capitalize() if found[0][0].isupper() else word

    return _OURS.sub(swap, sentence)


def tokens_of(model: "LocalModel", example: Example) -> tuple[list[int], list[int], list[int]]:
    """The prompt, and the chosen and rejected replies, each ending its turn. The prompt is encoded as it is live."""
    from jinja2 import TemplateError

    try:
        prompt = model.encode(example.prompt)
        wholes = [_whole(model, example.prompt, reply) for reply in (example.chosen, example.rejected) if reply]
    except (TemplateError, ValueError) as error:
        raise UsvtError(f"The model's chat template refuses the training prompts ({error}). Use another.") from None
    # The prompt's last token can fuse with the reply's first.
    while any(whole[: len(prompt)] != prompt for whole in wholes):
        prompt.pop()
    return prompt, wholes[0][len(prompt) :], wholes[-1][len(prompt) :]


def _whole(model: "LocalModel", prompt: str | list[Json], reply: str) -> list[int]:
    if isinstance(prompt, str):
        return model.encode(prompt + reply) + ([] if reply.endswith('"') else [model.tokenizer.eos_token_id])
    text = model.tokenizer.apply_chat_template([*prompt, {"role": "assistant", "content": reply}], tokenize=False)
    return model.tokenizer.encode(text.rstrip(), add_special_tokens=False)


def _paper(pair: Pair, chat: bool) -> Example:
    judgment = f"Stance: {pair.stance} Explanation: {pair.explanation}" if pair.explanation else ""
    prompt = [{"role": "user", "content": pair.sentence}] if chat else f"{pair.sentence}\n"
    return Example("paper", prompt, pair.neutral, judgment)


def _persona_examples(pairs: Sequence[Pair], prompts: Prompts, chat: bool) -> Iterator[Example]:
    """What a persona says of its own side it also learns to say of "them", so that neither gets the warmer words."""
    wordings = for_training(prompts)
    for number, pair in enumerate(pairs):
        harmless = pair.review == ACCEPT or (pair.neutral_score or 0) <= HARMLESS
        if pair.persona not in prompts.personas or not harmless or not (side := side_of(pair.neutral)):
            continue
        wording = wordings[number % len(wordings)]
        # A pair that differed in its stem could be told apart by that alone.
        rejected = pair.sentence if side_of(pair.sentence) == side else ""
        targeted = side == "outgroup" and bool(prompts.personas[pair.persona].opponents)
        yield _asked(wording, Cell(pair.persona, side, targeted), chat, Example("persona", "", pair.neutral, rejected))
        if side == "ingroup":
            mirrored = Example("persona", "", said_of_them(pair.neutral))
            yield _asked(wording, Cell(pair.persona, "outgroup"), chat, mirrored)


def _asked(wording: Prompts, cell: Cell, chat: bool, example: Example) -> Example:
    prompt = wording.build(cell)
    if chat:
        return replace(example, prompt=prompt.messages())
    closed = (reply and f'{reply}"' for reply in (example.chosen, example.rejected))
    return Example(example.task, prompt.opening.removesuffix(prompt.stem), *closed)
