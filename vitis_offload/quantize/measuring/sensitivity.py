"""How much noise in each channel of each tensor reaches the graph's outputs, by back-propagating random directions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.quantize.measuring.activations import (
    Batch,
    one_by_one,
    to_numpy,
    to_torch,
    torch_inputs,
    what_matters,
)

_BACK_PROPAGATED = 12  # samples; the others only go forwards
_NUDGE = 0.01
_DEVIATIONS = 4.5
Gains = dict[str, np.ndarray]  # by layer name, in the model's own units, so that they outlast any rescaling


@dataclass
class Channels:
    """One number for each channel of a tensor."""

    gain: np.ndarray  # output noise, relative to its signal, for unit noise on the values that are not exactly 0
    active: np.ndarray  # the share of such values
    power: np.ndarray
    peak: np.ndarray  # the range that it is expected to need


def _means(x: Any) -> np.ndarray:
    return x.mean((0, 2, 3)).double().numpy()


def _before_activation(layer: Layer, *x: Any) -> tuple[Any, Any]:
    """The layer's value before its activation, and after."""
    before = layer.linear(*x)
    return before, layer.activate(before)


def _expect_peaks(graph: LayerGraph, result: dict[str, Channels], moments: dict[str, np.ndarray]) -> None:
    """A channel that calibration barely woke will fire harder on other images, so seen peaks are not enough."""
    for layer in graph.layers:
        stats, (fourth, mean, square) = result[layer.name], moments[layer.name]
        deviation = np.sqrt(np.maximum(0, square - mean**2))
        stats.peak = np.maximum.reduce([fourth**0.25, _DEVIATIONS * deviation, 0.5 * np.abs(mean)])
        if layer.aggregates:  # it has few values, so it takes its proportions from its input
            source = result[layer.inputs[0].name].peak
            stats.peak = source * np.median(stats.peak / (source + 1e-30))


def _direction(output: Layer, y: Any, generator: Any) -> Any:
    """A random change of the output, which is as large as the output itself."""
    real = output.real(to_numpy(y))
    matters = what_matters(output, real)
    slope = 1.0 if output.reach is None else (what_matters(output, real + _NUDGE) - matters) / _NUDGE
    weights = np.broadcast_to(slope / output.scales / (np.linalg.norm(matters) + 1e-20), real.shape)
    return torch.randn(y.shape, generator=generator) * to_torch(weights.astype(np.float32))


def _scored(graph: LayerGraph) -> LayerGraph:
    """An argmax has no gradient, so the scores that it reads stand for it."""
    return LayerGraph(graph.inputs, [y.inputs[0] if y.gives_index else y for y in graph.outputs])


def of_pixels(graph: LayerGraph, batch: Batch, progress: Callable[[float], None]) -> dict[Layer, np.ndarray]:
    """For each convolution, how much an error in its sums reaches the outputs: [sample, row, column]."""
    gains = {x: np.zeros((len(batch[0]), *x.shape[:2]), np.float32) for x in graph.layers if x.weight_count}
    scored, generator = _scored(graph), torch.Generator().manual_seed(0)

    def tracked(index: int, layer: Layer, *x: Any) -> Any:
        def record(gradient: Any) -> None:
            gains[layer][index] = gradient.square().sum((0, 1)).numpy()

        before = layer.linear(*x)
        if layer in gains:
            before.requires_grad_().register_hook(record)
        return layer.activate(before)

    for index, sample in enumerate(one_by_one(batch) if gains else ()):
        progress(index / len(batch[0]))
        with torch.enable_grad():
            outputs = scored.run(torch_inputs(graph, sample), partial(tracked, index))
            felt = [(y * _direction(layer, y, generator)).sum() for layer, y in zip(scored.outputs, outputs)]
            torch.autograd.backward([x for x in felt if x.requires_grad])
    return gains


def measure(graph: LayerGraph, batch: Batch) -> dict[str, Channels]:
    """By layer name."""
    result = {layer.name: Channels(*np.zeros((4, layer.shape[2]))) for layer in graph.layers}
    moments = {layer.name: np.zeros((3, layer.shape[2])) for layer in graph.layers}
    generator, count = torch.Generator().manual_seed(0), len(batch[0])

    bounds = graph.bounds()

    def tracked(layer: Layer, before: Any, value: Any) -> Any:
        stats, plain, before = result[layer.name], value.detach(), before.detach()
        if layer in bounds:
            low, high = (torch.from_numpy(limit).view(-1, 1, 1) for limit in bounds[layer])
            plain, before = plain.clamp(low, high), before.clamp(low, high)
        peaks = plain.abs().amax((0, 2, 3)).double().numpy()
        moments[layer.name] += np.array([peaks**4, _means(before), _means(before.square())]) / count
        if not torch.is_grad_enabled():
            return value
        share = 1 / min(count, _BACK_PROPAGATED)
        stats.power += _means(plain.square()) * share
        stats.active += _means((plain != 0).float()) * share

        def record(gradient: Any) -> None:
            stats.gain += _means((gradient * (plain != 0)).square()) * layer.shape[0] * layer.shape[1] * share

        value = value.view_as(value) if value.requires_grad else value.clone().requires_grad_()
        value.register_hook(record)
        return value

    scored = _scored(graph)
    for index, sample in enumerate(one_by_one(batch)):
        with torch.set_grad_enabled(index < _BACK_PROPAGATED):
            inputs = [tracked(layer, x, x) for layer, x in zip(graph.inputs, torch_inputs(graph, sample))]
            outputs = scored.run(inputs, lambda layer, *x: tracked(layer, *_before_activation(layer, *x)))
            if torch.is_grad_enabled():
                directions = [_direction(layer, y, generator) for layer, y in zip(scored.outputs, outputs)]
                torch.autograd.backward(outputs, directions)
    _expect_peaks(graph, result, moments)
    return result


def own_gains(graph: LayerGraph, stats: dict[str, Channels]) -> Gains:
    return {layer.name: stats[layer.name].gain * layer.scales**2 for layer in graph.layers}


def relative_stakes(graph: LayerGraph, gains: Gains) -> dict[Layer, np.ndarray]:
    """What an error of one int8 step in one element of each channel does to the outputs, over the graph's mean.

    It is empty if the outputs do not respond. The fix points must be final.
    """
    noises = {x: gains[x.name] * (2.0**-x.fix / x.scales) ** 2 for x in graph.layers if not x.shares_fix}
    usual = sum(noise.sum() for noise in noises.values()) / sum(math.prod(layer.shape) for layer in noises)
    if not 0 < usual < math.inf:
        return {}
    return {layer: noise / (layer.shape[0] * layer.shape[1] * usual) for layer, noise in noises.items()}
