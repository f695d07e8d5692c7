"""Runs layer graphs on calibration tensors.

A batch is one float array of [sample, row, column, channel] for each input.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from vitis_offload.fixedpoint import decibels, dequantize, quantize
from vitis_offload.graph.layer import Layer, LayerGraph

Batch = list[np.ndarray]


def to_torch(x: np.ndarray) -> Any:
    return torch.from_numpy(np.require(x, requirements="W")).permute(0, 3, 1, 2)


def to_numpy(x: Any) -> np.ndarray:
    return x.detach().permute(0, 2, 3, 1).numpy()


def one_by_one(batch: Batch) -> Iterator[Batch]:
    return ([x[index : index + 1] for x in batch] for index in range(len(batch[0])))


def float_values(graph: LayerGraph, batch: Batch) -> Iterator[tuple[Layer, np.ndarray]]:
    for layer, value in graph.walk([to_torch(x) for x in batch], lambda layer, *x: layer.forward(*x)):
        yield layer, to_numpy(value)


def float_outputs(graph: LayerGraph, batch: Batch) -> Batch:
    return [to_numpy(y) for y in graph.forward(*map(to_torch, batch))]


def int8_inputs(graph: LayerGraph, sample: Batch) -> list[np.ndarray]:
    return [quantize(x[0], layer.fix) for layer, x in zip(graph.inputs, sample)]


def output_sqnr(quantized: LayerGraph, batch: Batch, expected: Batch) -> float:
    """In dB, with each output's noise taken relative to its own signal."""
    noises = np.zeros(len(expected))
    for index, sample in enumerate(one_by_one(batch)):
        outputs = quantized.reference(*int8_inputs(quantized, sample))
        noises += [
            np.square(dequantize(y, layer.fix) - want[index]).sum()
            for y, layer, want in zip(outputs, quantized.outputs, expected)
        ]
    return decibels(
        len(expected), float(sum(noise / (np.square(want).sum() + 1e-30) for noise, want in zip(noises, expected)))
    )


def peak_elements(graph: LayerGraph) -> int:
    """The most activations that are alive at once, for one sample."""
    last_user = {source: layer for layer in graph.layers for source in layer.inputs}
    alive = peak = 0
    for layer in graph.layers:
        alive += math.prod(layer.shape)
        peak = max(peak, alive)
        alive -= sum(math.prod(source.shape) for source in set(layer.inputs) if last_user[source] is layer)
    return peak
