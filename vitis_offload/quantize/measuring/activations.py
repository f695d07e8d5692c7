"""Runs layer graphs on calibration tensors.

A batch is one float array of [sample, row, column, channel] for each input.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from vitis_offload.fixedpoint import decibels, dequantize, quantize
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Curve

Batch = list[np.ndarray]


def to_torch(x: np.ndarray) -> Any:
    return torch.from_numpy(np.require(x, requirements="W")).permute(0, 3, 1, 2)


def to_numpy(x: Any) -> np.ndarray:
    return x.detach().permute(0, 2, 3, 1).numpy()


def one_by_one(batch: Batch) -> Iterator[Batch]:
    return ([x[index : index + 1] for x in batch] for index in range(len(batch[0])))


def torch_inputs(graph: LayerGraph, batch: Batch) -> list[Any]:
    return [to_torch(layer.held(x)) for layer, x in zip(graph.inputs, batch)]


def float_values(graph: LayerGraph, batch: Batch) -> Iterator[tuple[Layer, np.ndarray]]:
    for layer, value in graph.walk(torch_inputs(graph, batch), lambda layer, *x: layer.forward(*x)):
        yield layer, to_numpy(value)


def float_outputs(graph: LayerGraph, batch: Batch) -> Batch:
    return [layer.real(to_numpy(y)) for layer, y in zip(graph.outputs, graph.forward(*torch_inputs(graph, batch)))]


def looked_up(table: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`table` is a curve's, and `x` is int8 with channels last."""
    zeros = np.arange(table.shape[1], dtype=np.int32) * 256 + 128
    return table.T.ravel().take(x + zeros)


def with_rounded_activations(fixed: LayerGraph) -> Callable[[Batch], Batch]:
    """The graph as a function, with its ramps and each tensor rounded at its fix point, but with exact weights.

    The mean of a map's error is left out, since the refit puts that into the next biases.
    """
    tables = {curve: dequantize(curve.table(), curve.fix) for curve in fixed.of(Curve)}

    def rounded(layer: Layer, *x: Any) -> Any:
        y = layer.forward(*x)
        if layer.shares_fix:
            return y
        if isinstance(layer, Curve):
            levels = quantize(to_numpy(x[0]), layer.inputs[0].fix)
            error = to_torch(looked_up(tables[layer], levels)) - y
        else:
            error = (y * 2.0**layer.fix).round_().mul_(2.0**-layer.fix).sub_(y)
        return y + (error if layer.shape[:2] == (1, 1) else error - error.mean((2, 3), keepdim=True))

    def run(batch: Batch) -> Batch:
        outputs = fixed.run(torch_inputs(fixed, batch), rounded)
        return [layer.real(to_numpy(y)) for layer, y in zip(fixed.outputs, outputs)]

    return run


def int8_inputs(graph: LayerGraph, sample: Batch) -> list[np.ndarray]:
    return [quantize(layer.held(x[0]), layer.fix) for layer, x in zip(graph.inputs, sample)]


def what_matters(output: Layer, real: np.ndarray) -> np.ndarray:
    """A logit counts by the score that it stands for, and that by its root, so that faint objects count too."""
    if output.reach is None:
        return real
    is_logit = np.isfinite(output.reach)
    return np.where(is_logit, (1 + np.exp(-np.clip(real * is_logit, -output.reach, output.reach))) ** -0.5, real)


def int8_outputs(quantized: LayerGraph, sample: Batch) -> Batch:
    outputs = quantized.reference(*int8_inputs(quantized, sample))
    return [layer.real(dequantize(y, layer.fix))[None] for layer, y in zip(quantized.outputs, outputs)]


def output_sqnr(graph: LayerGraph, batch: Batch, expected: Batch, run: Callable[[Batch], Batch] | None = None) -> float:
    """In dB, with each output's noise taken relative to its own signal. Without `run`, the graph is a quantized one."""
    noises, signals = np.zeros(len(expected)), np.full(len(expected), 1e-30)
    for index, sample in enumerate(one_by_one(batch)):
        for at, (layer, y) in enumerate(zip(graph.outputs, run(sample) if run else int8_outputs(graph, sample))):
            got, wanted = (what_matters(layer, x) for x in (y[0], expected[at][index]))
            noises[at] += np.square(got - wanted).sum()
            signals[at] += np.square(wanted).sum()
    return decibels(len(expected), float((noises / signals).sum()))


def peak_elements(graph: LayerGraph) -> int:
    """The most activations that are alive at once, for one sample."""
    last_user = {source: layer for layer in graph.layers for source in layer.inputs}
    alive = peak = 0
    for layer in graph.layers:
        alive += math.prod(layer.shape)
        peak = max(peak, alive)
        alive -= sum(math.prod(source.shape) for source in set(layer.inputs) if last_user[source] is layer)
    return peak
