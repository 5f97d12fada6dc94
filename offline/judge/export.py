"""Writes the trained stages as ONNX graphs, built from onnxruntime's fused operators and quantised to int8."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from .encoder_training import FOCUS_GAIN, Rater

_FUSED = "com.microsoft"


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Any, domain: str | None = None, **attributes: Any) -> str:
        """An input is the name of an earlier output, or a constant. Returns the name of this node's output."""
        output = f"{operator}_{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, names, [output], output + "_node", domain=domain, **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = value.detach().float().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def look_up(self, table: torch.Tensor, ids: str) -> str:
        """An int8 table with a scale for each row."""
        values = table.detach().float().cpu().numpy()
        scales = np.abs(values).max(1, keepdims=True).clip(1e-8) / 127
        rows = self.add(
            "Cast", self.add("Gather", np.round(values / scales).astype(np.int8), ids), to=TensorProto.FLOAT
        )
        return self.add("Mul", rows, self.add("Gather", scales, ids))

    def model(self, inputs: dict[str, list[Any]], output: str, shape: list[Any]) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes,
            "usvt",
            [helper.make_tensor_value_info(name, TensorProto.INT64, dims) for name, dims in inputs.items()],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)],
            self._constants,
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8)


def export_encoder(rater: Rater, scale: np.ndarray, shift: np.ndarray, path: Path) -> None:
    """The graph takes one unpadded sequence. `scale` and `shift` calibrate the logits."""
    graph, config, embeddings = _Graph(), rater.bert.config, rater.bert.embeddings

    def add_and_normalise(value: str, skip: str, norm: Any) -> str:
        total = graph.add("Add", value, skip)
        return graph.add("LayerNormalization", total, norm.weight, norm.bias, epsilon=config.layer_norm_eps)

    def project(value: str, skip: str, block: Any) -> str:
        product = graph.add("Add", graph.add("MatMul", value, block.dense.weight.T), block.dense.bias)
        return add_and_normalise(product, skip, block.LayerNorm)

    length = graph.add("Shape", "ids", start=1)
    positions = graph.add("Slice", embeddings.position_embeddings.weight[:128], [0], length)
    placing = graph.add("Add", graph.add("Gather", embeddings.token_type_embeddings.weight, "segments"), positions)
    state = add_and_normalise(graph.look_up(embeddings.word_embeddings.weight, "ids"), placing, embeddings.LayerNorm)
    for layer in rater.bert.encoder.layer:
        parts = (layer.attention.self.query, layer.attention.self.key, layer.attention.self.value)
        weight, bias = torch.cat([part.weight for part in parts]).T, torch.cat([part.bias for part in parts])
        attended = graph.add("Attention", state, weight, bias, domain=_FUSED, num_heads=config.num_attention_heads)
        state = project(attended, state, layer.attention.output)
        inner = graph.add("MatMul", state, layer.intermediate.dense.weight.T)
        state = project(graph.add("BiasGelu", inner, layer.intermediate.dense.bias, domain=_FUSED), state, layer.output)
    focus = graph.add("Einsum", state, rater.focus.float() * FOCUS_GAIN, equation="bth,h->bt")
    weights = graph.add(
        "Softmax", graph.add("Add", focus, graph.add("Gather", np.array([0, -1e4], np.float32), "segments"))
    )
    pooled = graph.add("Einsum", weights, state, equation="bt,bth->bh")
    head = graph.add("Einsum", pooled, rater.head.weight, equation="bh,oh->bo")  # not MatMul: it stays in float
    logits = graph.add(
        "Add", graph.add("Mul", graph.add("Add", head, rater.head.bias), np.float32(scale)), np.float32(shift)
    )
    scores = graph.add("Mul", graph.add("Sigmoid", logits), np.float32(100))
    logging.disable(logging.WARNING)  # it advises a pre-processing step that this graph has no need of
    quantize_dynamic(
        graph.model({"ids": [1, "tokens"], "segments": [1, "tokens"]}, scores, [1, 2]),
        path,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        reduce_range=True,  # full-range weights overflow on x86 processors without VNNI
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
    logging.disable(logging.NOTSET)


def export_screen(table: torch.Tensor, window: torch.nn.Linear, path: Path) -> None:
    """The graph takes texts laid end to end, and gives the features of each three tokens in a row."""
    graph = _Graph()
    vectors = graph.look_up(table, "ids")
    shifted = [graph.add("Slice", vectors, [start], [end]) for start, end in ((0, -2), (1, -1), (2, 2**62))]
    features = graph.add("Relu", graph.add("Gemm", graph.add("Concat", *shifted, axis=1), window.weight.T, window.bias))
    onnx.save(graph.model({"ids": ["tokens"]}, features, ["windows", window.out_features]), path)
