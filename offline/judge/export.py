"""Writes the trained stages as ONNX graphs, built from onnxruntime's fused operators and quantised to int8."""

import logging
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from ...guardrail.builtin import PARTS
from .encoder_training import FOCUS_GAIN, Rater
from .shortcut_models import ExitModel, ScreenModel

_FUSED = "com.microsoft"
_TYPES = {"ids": TensorProto.INT64, "segments": TensorProto.INT64, "states": TensorProto.FLOAT}
# How many layers lie below each early exit.
_EXIT_LAYERS = (1, 3, 6)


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

    def linear(self, value: str, layer: torch.nn.Linear) -> str:
        """Gemm, unlike MatMul, stays in float."""
        return self.add("Gemm", value, layer.weight.T, layer.bias)

    def percent(self, logits: str) -> str:
        return self.add("Mul", self.add("Sigmoid", logits), np.float32(100))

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
            [helper.make_tensor_value_info(name, _TYPES[name], dims) for name, dims in inputs.items()],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)],
            self._constants,
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8)


def _normalised_sum(graph: _Graph, value: str, skip: str, norm: Any) -> str:
    return graph.add("LayerNormalization", graph.add("Add", value, skip), norm.weight, norm.bias, epsilon=norm.eps)


def _layers(graph: _Graph, state: str, layers: Any, heads: int) -> str:
    def project(value: str, skip: str, block: Any) -> str:
        product = graph.add("Add", graph.add("MatMul", value, block.dense.weight.T), block.dense.bias)
        return _normalised_sum(graph, product, skip, block.LayerNorm)

    for layer in layers:
        parts = (layer.attention.self.query, layer.attention.self.key, layer.attention.self.value)
        weight, bias = torch.cat([part.weight for part in parts]).T, torch.cat([part.bias for part in parts])
        attended = graph.add("Attention", state, weight, bias, domain=_FUSED, num_heads=heads)
        state = project(attended, state, layer.attention.output)
        inner = graph.add("MatMul", state, layer.intermediate.dense.weight.T)
        state = project(graph.add("BiasGelu", inner, layer.intermediate.dense.bias, domain=_FUSED), state, layer.output)
    return state


def _save_int8(model: onnx.ModelProto, path: Path) -> None:
    logging.disable(logging.WARNING)  # it advises a pre-processing step that these graphs have no need of
    quantize_dynamic(
        model,
        path,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        reduce_range=True,  # full-range weights overflow on x86 processors without VNNI
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
    logging.disable(logging.NOTSET)


def export_encoder(rater: Rater, scale: np.ndarray, shift: np.ndarray, folder: Path) -> None:
    """Each part takes one unpadded sequence. `scale` and `shift` calibrate the logits."""
    config, embeddings, layers = rater.bert.config, rater.bert.embeddings, rater.bert.encoder.layer
    sequence, states = [1, "tokens"], [1, "tokens", config.hidden_size]

    graph = _Graph()
    positions = graph.add("Slice", embeddings.position_embeddings.weight[:128], [0], graph.add("Shape", "ids", start=1))
    placing = graph.add("Add", graph.add("Gather", embeddings.token_type_embeddings.weight, "segments"), positions)
    words = graph.look_up(embeddings.word_embeddings.weight, "ids")
    state = _normalised_sum(graph, words, placing, embeddings.LayerNorm)
    inputs = {"ids": sequence, "segments": sequence}
    for name, (start, end) in zip(PARTS, pairwise((0, *_EXIT_LAYERS)), strict=False):
        state = _layers(graph, state, layers[start:end], config.num_attention_heads)
        _save_int8(graph.model(inputs, state, states), folder / name)
        graph, state, inputs = _Graph(), "states", {"states": states}

    state = _layers(graph, state, layers[_EXIT_LAYERS[-1] :], config.num_attention_heads)
    focus = graph.add("Einsum", state, rater.focus.float() * FOCUS_GAIN, equation="bth,h->bt")
    not_context = graph.add("Gather", np.array([0, -1e4], np.float32), "segments")
    weights = graph.add("Softmax", graph.add("Add", focus, not_context))
    pooled = graph.add("Einsum", weights, state, equation="bt,bth->bh")
    logits = graph.add("Add", graph.add("Mul", graph.linear(pooled, rater.head), np.float32(scale)), np.float32(shift))
    model = graph.model({"states": states, "segments": sequence}, graph.percent(logits), [1, 2])
    _save_int8(model, folder / PARTS[-1])


def export_exit(model: ExitModel, path: Path) -> None:
    graph = _Graph()
    pooled = graph.add("ReduceMax", graph.add("Relu", graph.linear("states", model.features)), axes=[0])
    logits = graph.linear(graph.add("Relu", graph.linear(pooled, model.hidden)), model.output)
    onnx.save(graph.model({"states": ["tokens", model.features.in_features]}, graph.percent(logits), [1, 3]), path)


def export_screen(model: ScreenModel, path: Path) -> None:
    """The graph takes a batch of texts, padded with zeros."""

    def gates(name: str) -> torch.Tensor:
        """Both directions, with torch's input, forget, cell and output gates in ONNX's order."""
        directions = torch.stack([getattr(model.reader, f"{name}_l0{suffix}") for suffix in ("", "_reverse")])
        return directions.unflatten(1, (4, -1))[:, [0, 3, 1, 2]].flatten(1, 2)

    graph, reader = _Graph(), model.reader
    ids = graph.add("Transpose", "ids")
    present = graph.add("Cast", graph.add("Greater", ids, 0), to=TensorProto.FLOAT)
    lengths = graph.add("Cast", graph.add("ReduceSum", present, [0], keepdims=0), to=TensorProto.INT32)
    vectors = graph.look_up(model.project(model.words), ids)
    weights = gates("weight_ih"), gates("weight_hh"), torch.cat([gates("bias_ih"), gates("bias_hh")], 1)
    read = graph.add("LSTM", vectors, *weights, lengths, hidden_size=reader.hidden_size, direction="bidirectional")
    read = graph.add("Reshape", graph.add("Transpose", read, perm=[0, 2, 1, 3]), [0, 0, -1])
    features = graph.add("MatMul", graph.add("Concat", read, vectors, axis=2), model.features.weight.T)
    features = graph.add("Mul", graph.add("Add", features, model.features.bias), graph.add("Unsqueeze", present, [2]))
    pooled = graph.add("Relu", graph.add("ReduceMax", features, axes=[0], keepdims=0))
    outputs = graph.percent(graph.linear(pooled, model.output))
    onnx.save(graph.model({"ids": ["texts", "tokens"]}, outputs, ["texts", 3]), path)
