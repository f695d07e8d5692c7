"""Chooses all channel scales together, to minimise the noise that rounding is predicted to cause at the outputs.

A tensor has one step size, set by its largest channel. Scaling a small channel up makes its noise matter less, until
it becomes the largest itself, or its weights do. In logarithms of the scales that trade is convex.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.stages import components
from vitis_offload.ops import Conv
from vitis_offload.quantize.measuring.sensitivity import Channels
from vitis_offload.quantize.scaling.scales import ScaleClasses

_NORM = 10  # this norm stands for the maximum, which has no useful gradient
WEIGHT_NOISE = 0.3  # the share of it that is left after Hessian-aware rounding
_STEPS, _RATE = 120, 0.15
_REACH = 3.0  # how far a log scale may move from its start, which keeps the powers within float32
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


class _Runs:
    """Cuts one long vector into runs, so that all tensors or layers are worked on at once."""

    def __init__(self, lengths: list[int]) -> None:
        self._count, self._run = len(lengths), torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))

    def sums(self, values: Any) -> Any:
        return values.new_zeros(self._count).index_add(0, self._run, values)

    def largest_squared(self, logs: Any) -> Any:
        tops = logs.new_zeros(self._count).scatter_reduce(0, self._run, logs.detach(), "amax", include_self=False)
        return torch.exp(2 * tops) * self.sums(torch.exp(_NORM * (logs - tops[self._run]))) ** (2 / _NORM)


def _joined(parts: Iterable[np.ndarray]) -> Any:
    return torch.from_numpy(np.concatenate(list(parts)))


def _tensor_noise(
    sets: list[list[Layer]], classes: ScaleClasses, stats: dict[str, Channels], start: np.ndarray
) -> Callable[[Any], Any]:
    """The layers of each set share a step."""
    layers, runs = [x for own in sets for x in own], _Runs([sum(x.shape[2] for x in own) for own in sets])
    index, is_clamped = _joined(classes.of[x] for x in layers), [any(x.has_relu6 for x in own) for own in sets]
    peaks = torch.log(_joined(stats[x.name].peak * start[classes.of[x]] for x in layers) + _TINY)
    gains = _joined(stats[x.name].gain * _rounds(x) / start[classes.of[x]] ** 2 for x in layers)

    def noise(logs: Any) -> Any:
        largest = runs.largest_squared(peaks + logs[index])
        largest = largest.masked_fill(torch.tensor(is_clamped), _CLAMPED_RANGE**2)
        return largest @ runs.sums(gains * torch.exp(-2 * logs[index]))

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


def _weight_sizes(conv: Conv, classes: ScaleClasses, start: np.ndarray) -> Any:
    """[group, filter, input], at the scales where the search starts."""
    ours, theirs = (start[classes.of[layer]].reshape(conv.groups, -1) for layer in (conv, conv.inputs[0]))
    sizes = np.abs(conv.weights).max((1, 2)).reshape(conv.groups, -1, conv.weights.shape[3])
    return torch.from_numpy(sizes * (ours[:, :, None] / theirs[:, None])).float()


def _weight_noise(
    convs: list[Conv], classes: ScaleClasses, stats: dict[str, Channels], start: np.ndarray
) -> Callable[[Any], Any]:
    def input_power(conv: Conv) -> np.ndarray:
        source = conv.inputs[0]
        return (
            math.prod(conv.size) / math.prod(conv.upsample) * stats[source.name].power * start[classes.of[source]] ** 2
        )

    powers = [_weight_sizes(conv, classes, start) for conv in convs]
    largest = torch.tensor([float(sizes.max()) + _TINY for sizes in powers], dtype=torch.float64)
    for sizes, most in zip(powers, largest.tolist()):
        sizes.div_(most).clamp_(min=1e-2).pow_(_NORM)  # clamped, because denormal numbers are slow
    ours, theirs = _joined(classes.of[x] for x in convs), _joined(classes.of[x.inputs[0]] for x in convs)
    gains, inputs = (
        _joined(stats[x.name].gain / start[classes.of[x]] ** 2 for x in convs),
        _joined(map(input_power, convs)),
    )
    bias = torch.log(_joined(np.abs(x.bias) * start[classes.of[x]] for x in convs) + _TINY)
    filters, groups = _Runs([x.shape[2] for x in convs]), _Runs([x.groups for x in convs])
    group_filters, group_inputs = (_Runs([x.shape[axis] for x in powers for _ in range(len(x))]) for axis in (1, 2))

    def noise(logs: Any) -> Any:
        out, inp = logs[ours], logs[theirs]
        undone = torch.exp(-_NORM * inp).float().split([x.inputs[0].shape[2] for x in convs])
        rows = torch.cat([torch.bmm(x, y.view(len(x), -1, 1)).ravel() for x, y in zip(powers, undone)]).double()
        steps = largest**2 * filters.sums(rows * torch.exp(_NORM * out)) ** (2 / _NORM)
        reach = group_filters.sums(gains * torch.exp(-2 * out))
        weights = steps @ groups.sums(reach * group_inputs.sums(inputs * torch.exp(2 * inp)))
        return WEIGHT_NOISE * weights + filters.largest_squared(bias + out) @ groups.sums(reach)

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
    terms = [_tensor_noise(_sharing_a_step(graph, loose), classes, stats, start)]
    terms += [_weight_noise(convs, classes, stats, start)] if (convs := graph.of(Conv)) else []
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
