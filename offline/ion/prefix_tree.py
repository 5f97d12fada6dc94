"""Runs a batch as a tree of its prefixes: no padding, each shared prompt once, and logits only where there is a label.

Our prompts are longer than their replies and most are shared, so a padded batch is mostly repeats.
"""

from typing import Any

import torch
import transformers
from trl.trainer.utils import FusedCausalLMOutput

IGNORED = -100
_ATTENTION = "usvt_prefix_tree"
_BLOCK, _ROWS_IN_CPU_CACHE = 32, 8


def use_prefix_tree(model: Any) -> None:
    """Takes the place of the forward pass that a trl trainer has put on `model`, and gives the same `log_probs`."""

    def forward(input_ids: Any, labels: Any, **_: Any) -> FusedCausalLMOutput:
        log_probs, labelled = tree_log_probs(model, input_ids, labels), labels[:, 1:] != IGNORED
        unknown = torch.full_like(log_probs, torch.nan)  # trl only logs these
        return FusedCausalLMOutput(
            loss=-log_probs.sum() / labelled.sum(),
            log_probs=log_probs,
            entropy=unknown,
            mean_logits=unknown,
            is_top1=torch.zeros_like(labelled),
            label_mask=labelled,
        )

    model.forward = forward


def tree_log_probs(model: Any, input_ids: Any, labels: Any) -> Any:
    """The log-probability of each label after the first, or 0 where it is ignored. Rows are padded on the right."""
    labelled = labels[:, 1:] != IGNORED
    tree = _Tree([ids[: int(mask.nonzero().max()) + 1].tolist() for ids, mask in zip(input_ids, labelled, strict=True)])
    nodes = [tree.paths[row][place] for row, place in labelled.nonzero().tolist()]
    logits = model.get_output_embeddings()(tree.run(model)[nodes])
    parts = zip(logits.split(_ROWS_IN_CPU_CACHE), labels[:, 1:][labelled].split(_ROWS_IN_CPU_CACHE), strict=True)
    losses = [torch.nn.functional.cross_entropy(part.float(), wanted, reduction="none") for part, wanted in parts]
    return torch.zeros(labelled.shape).masked_scatter(labelled, -torch.cat(losses))


class _Tree:
    """Nodes are numbered depth first, so all that a block of them can see is itself and the path to its first."""

    def __init__(self, rows: list[list[int]]) -> None:
        self.paths: dict[int, list[int]] = {}
        self._tokens: list[int] = []
        self._depths: list[int] = []
        keys: list[list[int]] = []
        last_below: list[int] = []
        path: list[int] = []
        for row in sorted(range(len(rows)), key=rows.__getitem__):
            same = [self._tokens[node] == token for node, token in zip(path, rows[row], strict=False)]
            path = path[: [*same, False].index(False)]
            for token in rows[row][len(path) :]:
                node = len(self._tokens)
                if node % _BLOCK == 0:
                    keys.append([*path, *range(node, node + _BLOCK)])
                self._tokens.append(token)
                self._depths.append(len(path))
                last_below.append(node)
                path.append(node)
            for node in path:
                last_below[node] = max(last_below[node], path[-1])
            self.paths[row] = path
        size, width = len(keys) * _BLOCK, max(map(len, keys))
        last_below += range(len(self._tokens), size)
        for values in (self._tokens, self._depths):
            values += [0] * (size - len(values))
        padded = torch.tensor([block + [-1] * (width - len(block)) for block in keys])[:, None]
        queries = torch.arange(size).reshape(-1, _BLOCK, 1)
        self._hidden = (padded < 0) | (padded > queries) | (torch.tensor(last_below)[padded] < queries)
        self._keys = padded.flatten().clamp(min=0)

    def run(self, model: Any) -> Any:
        usual, model.config._attn_implementation = model.config._attn_implementation, _ATTENTION
        ids, positions = torch.tensor([self._tokens]), torch.tensor([self._depths])
        try:
            return model.base_model(ids, position_ids=positions, use_cache=False, tree=self).last_hidden_state[0]
        finally:
            model.config._attn_implementation = usual

    def attend(self, query: Any, key: Any, value: Any, scaling: float) -> Any:
        """Block by block. Over the whole tree, attention would take as long as the rest of the model."""
        blocks, (_, heads, nodes, size) = len(self._hidden), key.shape
        keys, values = (each[0].index_select(1, self._keys).unflatten(1, (blocks, -1)) for each in (key, value))
        # Queries that share a key head stand side by side: (key heads, blocks, group × block, size).
        queries = query.reshape(heads, -1, blocks, _BLOCK, size).transpose(1, 2).flatten(2, 3)
        scores = (queries * scaling @ keys.mT).unflatten(2, (-1, _BLOCK))
        weights = scores.masked_fill(self._hidden[:, None], -torch.inf).softmax(-1).flatten(2, 3)
        return (weights @ values).unflatten(2, (-1, _BLOCK)).permute(1, 3, 0, 2, 4).reshape(1, nodes, -1, size)


def _attend(
    _module: Any, query: Any, key: Any, value: Any, _mask: Any, *, scaling: float, tree: _Tree, **_: Any
) -> Any:
    return tree.attend(query, key, value, scaling), None


transformers.AttentionInterface.register(_ATTENTION, _attend)
