"""Chooses all channel scales together, to minimise the noise that rounding is predicted to cause at the outputs.

A tensor has one step size, set by its largest channel. Scaling a small channel up makes its noise matter less, until
it becomes the largest itself, or its weights do. In logarithms of the scales that trade is convex.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.stages import components
from vitis_offload.ops import Conv
from vitis_offload.quantize.ranges import Ranges
from vitis_offload.quantize.scales import ScaleClasses
from vitis_offload.quantize.sensitivity import Channels

_NORM = 10  # this norm stands for the maximum, which has no useful gradient
_WEIGHT_NOISE = 0.3  # the share of it that is left after Hessian-aware rounding
_STEPS, _RATE = 120, 0.15
_REACH = 3.0  # how far a log scale may move from its start, which keeps the powers within float32
_OFFSETS = 2.0 ** (np.arange(6) / 6)
_CLAMPED_RANGE = 8.0  # of a ReLU6's int8
_CLAMP_MARGIN, _QUIETEST = 2.2, 1 / 32  # times a channel's expected peak, and the least share of that range
_TINY = 1e-30


def _sharing_a_step(graph: LayerGraph, loose: frozenset[str]) -> list[list[Layer]]:
    layers = {layer: 0 for layer in graph.layers if layer.name not in loose}
    return components(layers, lambda layer: layer.inputs if layer.shares_fix else [])


def _rounds(layer: Layer) -> bool:
    """Moving data or taking a maximum adds no noise."""
    return not layer.shares_fix


def _balanced(classes: ScaleClasses, stats: dict[str, Channels]) -> np.ndarray:
    """Where the search starts: every channel fills the range.

    It is the same however the channels were scaled before.
    """
    peaks = np.zeros(classes.count)
    for layer, own in classes.of.items():
        np.maximum.at(peaks, own, stats[layer.name].peak)
    scales = np.where(peaks > 1e-12, 1 / np.maximum(peaks, 1e-12), 1.0)
    for layer, own in classes.of.items():  # beside channels that cannot move, fill their range instead
        if (own == 0).any():
            free = own[own > 0]
            scales[free] = np.where(
                peaks[free] > 1e-12,
                max(1e-12, stats[layer.name].peak[own == 0].max()) / np.maximum(peaks[free], 1e-12),
                1.0,
            )
    scales[0] = 1.0
    return scales


def _largest_squared(logs: Any) -> Any:
    return torch.exp(2 * torch.logsumexp(_NORM * logs, 0) / _NORM)


def _tensor_noise(
    layers: list[Layer], classes: ScaleClasses, stats: dict[str, Channels], start: np.ndarray
) -> Callable[[Any], Any]:
    own = np.concatenate([classes.of[layer] for layer in layers])
    peaks = torch.tensor(np.log(np.concatenate([stats[layer.name].peak for layer in layers]) * start[own] + _TINY))
    gains = torch.tensor(
        np.concatenate([stats[layer.name].gain * _rounds(layer) for layer in layers]) / start[own] ** 2
    )
    index, is_clamped = torch.tensor(own), any(layer.has_relu6 for layer in layers)

    def noise(logs: Any) -> Any:
        largest = _CLAMPED_RANGE**2 if is_clamped else _largest_squared(peaks + logs[index])
        return largest * (gains * torch.exp(-2 * logs[index])).sum()

    return noise


def _limits(classes: ScaleClasses, stats: dict[str, Channels]) -> tuple[np.ndarray, np.ndarray]:
    """Of each class's scale. A ReLU6 that clamps by saturating cannot be scaled down, and only a quiet channel up.

    Not a depthwise one, though: it is quiet for as long as its one input sleeps, which other images wake.
    """
    least, most = np.zeros(classes.count), np.full(classes.count, np.inf)
    for layer in (conv for conv in classes.graph.of(Conv) if conv.has_relu6):
        own, peaks = classes.of[layer], stats[layer.name].peak
        is_free = not layer.is_depthwise and layer.scale is not None
        least[own] = 1.0
        np.minimum.at(most, own, 1 / np.clip(_CLAMP_MARGIN * peaks / _CLAMPED_RANGE, _QUIETEST, 1) if is_free else 1.0)
    least[0] = most[0] = 1.0
    return least, most


def _weight_noise(
    conv: Conv, classes: ScaleClasses, stats: dict[str, Channels], start: np.ndarray
) -> Callable[[Any], Any]:
    ours, theirs, groups = classes.of[conv], classes.of[conv.inputs[0]], conv.groups
    sizes = torch.from_numpy(np.abs(conv.weights).max((1, 2))).reshape(groups, -1, conv.weights.shape[3])
    sizes = sizes * torch.tensor(start[ours].reshape(groups, -1, 1) / start[theirs].reshape(groups, 1, -1)).float()
    largest = float(sizes.max()) + _TINY
    powers = ((sizes / largest).clamp(min=1e-2)) ** _NORM  # clamped, because denormal numbers are slow
    gains = torch.tensor(stats[conv.name].gain / start[ours] ** 2).reshape(groups, -1)
    taps = conv.size[0] * conv.size[1] / (conv.upsample[0] * conv.upsample[1])
    inputs = torch.tensor(taps * stats[conv.inputs[0].name].power * start[theirs] ** 2).reshape(groups, -1)
    bias = torch.tensor(np.log(np.abs(conv.bias) * start[ours] + _TINY))
    out_index, in_index = torch.tensor(ours).reshape(groups, -1), torch.tensor(theirs).reshape(groups, -1)

    def noise(logs: Any) -> Any:
        out, inp = logs[out_index], logs[in_index]
        rows = torch.bmm(powers, torch.exp(-_NORM * inp).float()[:, :, None])[:, :, 0].double()
        step = largest**2 * (rows * torch.exp(_NORM * out)).sum() ** (2 / _NORM)
        reach = (gains * torch.exp(-2 * out)).sum(1)
        weights = step * (reach * (inputs * torch.exp(2 * inp)).sum(1)).sum()
        return _WEIGHT_NOISE * weights + _largest_squared(bias + out.ravel()) * reach.sum()

    return noise


def equalize(
    graph: LayerGraph, stats: dict[str, Channels], loose: frozenset[str] = frozenset()
) -> tuple[LayerGraph, dict[str, Channels]]:
    """The rescaled graph, and the statistics as they are in it."""
    classes = ScaleClasses(graph, through_relu6=True)
    if classes.count == 1:
        return graph, stats
    least, most = _limits(classes, stats)
    start = np.where(np.isfinite(most), most, _balanced(classes, stats))
    lowest = torch.tensor(np.log(np.maximum(least / start, np.exp(-_REACH))))
    highest = torch.tensor(np.log(np.minimum(most / start, np.exp(_REACH))))
    terms = [_tensor_noise(layers, classes, stats, start) for layers in _sharing_a_step(graph, loose)]
    terms += [_weight_noise(layer, classes, stats, start) for layer in graph.of(Conv)]
    free = torch.zeros(classes.count - 1, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([free], _RATE, eps=1e-14)
    with torch.enable_grad():
        for step in range(_STEPS):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimizer.zero_grad()
            logs = torch.cat([free.new_zeros(1), free])
            torch.log(sum(term(logs) for term in terms) + _TINY).backward()
            optimizer.step()
            free.data.nan_to_num_(0).clamp_(lowest[1:], highest[1:])
    scales = start * np.exp(np.concatenate([[0], free.detach().numpy()]))
    moved = {}
    for layer, own in classes.of.items():
        old, factor = stats[layer.name], scales[own]
        moved[layer.name] = Channels(old.gain / factor**2, old.active, old.power * factor**2, old.peak * factor)
    return classes.rescaled(scales), moved


def align(ranges: Ranges, stats: dict[str, Channels]) -> None:
    """Step sizes are powers of two, so half of the range is often wasted. Scale whole tensors to waste less."""
    graph, classes = ranges.graph, ScaleClasses(ranges.graph)
    labels = classes.families()
    family = {layer: int(labels[own[0]]) for layer, own in classes.of.items()}
    chosen = dict.fromkeys(family.values(), 1.0)

    def tensor_noise(layer: Layer) -> Callable[[], float]:
        gain, histogram = stats[layer.name].gain.sum(), ranges.histograms[layer.name]
        noises = {offset: gain * histogram.best(offset)[1] / offset**2 for offset in _OFFSETS}
        return lambda: noises[chosen[family[layer]]]

    def weight_noise(conv: Conv) -> Callable[[], float]:
        gains, inputs = (
            values.reshape(conv.groups, -1).sum(1)
            for values in (stats[conv.name].gain, stats[conv.inputs[0].name].power)
        )
        weight, largest = (
            _WEIGHT_NOISE * conv.size[0] * conv.size[1] * (gains @ inputs) / 12,
            float(np.abs(conv.weights).max()),
        )

        def noise() -> float:
            ratio = chosen[family[conv]] / chosen[family[conv.inputs[0]]]
            return weight * (2.0 ** -widest_fix(largest * ratio) / ratio) ** 2

        return noise

    terms: dict[int, list[Callable[[], float]]] = {label: [] for label in chosen}
    for layer in graph.layers:
        terms[family[layer]] += [tensor_noise(layer)] if _rounds(layer) else []
        for label in {family[layer], family[layer.inputs[0]]} if layer.weight_count else ():
            terms[label].append(weight_noise(layer))  # type: ignore[arg-type]
    for label in 3 * sorted(set(chosen) - {0}):
        costs = {chosen[label]: 0.0}
        for chosen[label] in _OFFSETS:
            costs[chosen[label]] = sum(term() for term in terms[label])
        chosen[label] = min(costs, key=costs.__getitem__)
    ranges.graph = classes.rescaled(np.array([chosen.get(int(label), 1.0) for label in labels]))
    for layer, label in family.items():
        ranges.histograms[layer.name].scale *= chosen[label]
