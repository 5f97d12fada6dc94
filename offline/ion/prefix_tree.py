"""Runs a batch as a tree of its prefixes: no padding, each shared prompt once, and logits only where there is a label.

Our prompts are longer than their replies and most are shared, so a padded batch is mostly repeats.
"""

from typing import Any

import torch
from trl.trainer.utils import FusedCausalLMOutput

IGNORED = -100
# Attention costs the square of a tree's size, so a large batch becomes several.
_TOKENS_A_TREE = 1024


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
    trees, nodes = [_Tree()], torch.zeros_like(labelled, dtype=torch.long)
    rows = [ids[: int(mask.nonzero().max()) + 1].tolist() for ids, mask in zip(input_ids, labelled, strict=True)]
    for row in sorted(range(len(rows)), key=rows.__getitem__):
        if len(trees[-1].tokens) > _TOKENS_A_TREE:
            trees.append(_Tree())
        before = sum(len(tree.tokens) for tree in trees[:-1])
        nodes[row, : len(rows[row])] = before + torch.tensor(trees[-1].add(rows[row]))
    hidden = torch.cat([tree.run(model.base_model) for tree in trees])
    needed, places = nodes[labelled].unique(return_inverse=True)
    log_probs = model.get_output_embeddings()(hidden[needed]).log_softmax(-1, dtype=torch.float32)
    return torch.zeros(labelled.shape).masked_scatter(labelled, log_probs[places, labels[:, 1:][labelled]])


class _Tree:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def add(self, tokens: list[int]) -> list[int]:
        """The node of each token."""
        path = [-1]
        for token in tokens:
            node = self._children.setdefault((path[-1], token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self._parents.append(path[-1])
            path.append(node)
        return path[1:]

    def run(self, backbone: Any) -> Any:
        """A node sees its ancestors and itself, and its position is its depth."""
        sees = torch.eye(len(self.tokens), dtype=torch.bool).numpy()
        for node, parent in enumerate(self._parents):
            if parent >= 0:
                sees[node] |= sees[parent]
        mask = torch.from_numpy(sees)
        return backbone(
            input_ids=torch.tensor([self.tokens]),
            attention_mask=mask[None, None],
            position_ids=mask.sum(-1)[None] - 1,
            use_cache=False,
        ).last_hidden_state[0]
