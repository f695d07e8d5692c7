"""How much noise in each channel of each tensor reaches the graph's outputs, by back-propagating random directions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv
from vitis_offload.quantize.activations import Batch, one_by_one, to_torch


@dataclass
class Channels:
    """One number for each channel of a tensor, averaged over samples."""

    gain: np.ndarray  # output noise, relative to its signal, for unit noise on the values that are not exactly 0
    active: np.ndarray  # the share of such values
    power: np.ndarray
    peak4: np.ndarray  # the fourth power of each sample's peak

    @property
    def peak(self) -> np.ndarray:
        return self.peak4**0.25


def _means(x: Any) -> np.ndarray:
    return x.mean((0, 2, 3)).double().numpy()


def measure(graph: LayerGraph, batch: Batch) -> dict[str, Channels]:
    """By layer name."""
    result = {layer.name: Channels(*np.zeros((4, layer.shape[2]))) for layer in graph.layers}
    generator, count = torch.Generator().manual_seed(0), len(batch[0])

    def tracked(layer: Layer, value: Any, before_activation: Any) -> Any:
        stats, plain = result[layer.name], value.detach()
        # A channel that calibration never saw fire may fire later, so its range counts what lies just below zero.
        floor = 0.5 * before_activation.detach().std((0, 2, 3), correction=0)
        stats.peak4 += torch.maximum(plain.abs().amax((0, 2, 3)), floor).double().numpy() ** 4 / count
        stats.power += _means(plain.square()) / count
        stats.active += _means((plain != 0).float()) / count

        def record(gradient: Any) -> None:
            stats.gain += _means((gradient * (plain != 0)).square()) * layer.shape[0] * layer.shape[1] / count

        value = value.view_as(value) if value.requires_grad else value.clone().requires_grad_()
        value.register_hook(record)
        return value

    def compute(layer: Layer, *x: Any) -> Any:
        before = layer.linear(x[0]) if isinstance(layer, Conv) else layer.forward(*x)
        return tracked(layer, layer.activate(before) if isinstance(layer, Conv) else before, before)

    with torch.enable_grad():
        for sample in one_by_one(batch):
            inputs = [tracked(layer, to_torch(x), to_torch(x)) for layer, x in zip(graph.inputs, sample)]
            # An argmax has no gradient, so the scores that it reads stand for it.
            scored = LayerGraph(graph.inputs, [y.inputs[0] if y.kind == "argmax" else y for y in graph.outputs])
            outputs = scored.run(inputs, compute)
            sum((y * torch.randn(y.shape, generator=generator)).sum() / (y.detach().norm() + 1e-20) for y in outputs).backward()
    return result
