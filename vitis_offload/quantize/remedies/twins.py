"""Holds a channel several times over, at slightly different scales, so that the copies' rounding errors average out.

A few channels often cause most of a tensor's noise, and the last line of a tensor often has lanes to spare. The layers
that make the channel make each of its *twins*, and the convolutions that read it take their mean.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.stages import components
from vitis_offload.ops import Add, Conv, Norm
from vitis_offload.quantize.measuring.sensitivity import Gains
from vitis_offload.quantize.scaling.scales import ScaleClasses

Counts = Mapping[str, np.ndarray]  # by layer name: how many times each channel is held
_MOST_TWINS = 6
_SPREAD, _MORE_SPREAD = 0.02, 0.015  # of the scales either way, and for each twin: enough to round differently
_MOST_CHANNELS, _LARGEST_FILTER = 1024, 4608  # which every DPU takes in one piece


def _is_dense(layer: Layer | None) -> bool:
    return isinstance(layer, Conv) and layer.groups == 1 and not layer.keeps_channels_apart


def _between_dense(graph: LayerGraph, barred: Collection[str], passes: Callable[[Layer], bool]) -> list[list[Layer]]:
    users = graph.users()
    joined = components(dict.fromkeys(graph.layers, 0), lambda x: x.inputs if passes(x) else [])

    def can_widen(layer: Layer) -> bool:
        return all(x and (passes(x) or _is_dense(x)) for x in (layer, *users[layer])) and layer.name not in barred

    return [strand for strand in joined if all(map(can_widen, strand))]


def strands(graph: LayerGraph, barred: Collection[str]) -> list[list[Layer]]:
    """Sets of layers that pass the same channels along, from dense convolutions to dense convolutions."""
    return _between_dense(graph, barred, lambda x: x.keeps_channels_apart)


def stretches(graph: LayerGraph, barred: Collection[str]) -> list[list[Layer]]:
    """Strands through one sum and its norm, as between two relays. The norm cannot tell if all channels are twinned."""

    def passes(x: Layer) -> bool:
        return (isinstance(x, Add | Norm) and x.is_pixelwise) or x.moves_only_pixels or x.is_constant

    def count(kind: type, layers: list[Layer]) -> int:
        return sum(isinstance(x, kind) for x in layers)

    return [own for own in _between_dense(graph, barred, passes) if count(Add, own) == count(Norm, own) == 1]


def readers(graph: LayerGraph, strand: list[Layer]) -> list[Conv]:
    return [conv for conv in graph.of(Conv) if _is_dense(conv) and conv.inputs[0] in strand]


def most_channels(graph: LayerGraph, strand: list[Layer]) -> int:
    taps = max((math.prod(conv.size) for conv in readers(graph, strand)), default=1)
    return min(_MOST_CHANNELS, _LARGEST_FILTER // taps, _MOST_TWINS * strand[0].shape[2])


def shared_out(noises: np.ndarray, channels: int) -> np.ndarray:
    """The counts that leave the least noise, where n twins leave 1/n of a channel's."""
    counts = np.ones(len(noises), int)
    savings = sorted((-noise / 2, at) for at, noise in enumerate(noises.tolist()))
    for _ in range(channels - len(noises)):
        _, at = heapq.heappop(savings)
        counts[at] += 1
        if counts[at] < _MOST_TWINS:
            heapq.heappush(savings, (-noises[at] / (counts[at] * (counts[at] + 1)), at))
    return counts


def repeated(gains: Gains, counts: Counts) -> Gains:
    """A channel's twins share its gain."""
    return gains | {name: np.repeat(gains[name] / each, each) for name, each in counts.items()}


def widened(graph: LayerGraph, counts: Counts) -> LayerGraph:
    """The same function, with twins that are still alike."""

    def widen(old: Layer, new: Layer) -> Layer:
        if _is_dense(old) and isinstance(new, Conv) and (read := counts.get(old.inputs[0].name)) is not None:
            new = replace(new, weights=np.repeat(new.weights / read.astype(np.float32), read, 3))
        return new.with_repeated_channels(counts[old.name]) if old.name in counts else new

    return graph.rebuilt(widen)


def with_twins(graph: LayerGraph, counts: Counts) -> LayerGraph:
    wide = widened(graph, counts)
    classes = ScaleClasses(wide, through_relu6=True)
    scales, signs = np.ones(classes.count), dict[Layer, int]()
    for layer in (layer for layer in wide.layers if layer.name in counts and not layer.is_constant):
        # The order of the scales turns at a depthwise convolution, so that its twins' weights round differently too.
        signs[layer] = signs.get(layer.inputs[0], 1) * (-1 if layer.weight_count else 1)
        spreads = [np.linspace(-1, 1, n) * (_SPREAD + _MORE_SPREAD * n) * (n > 1) for n in counts[layer.name]]
        scales[classes.of[layer]] = 1 + signs[layer] * np.concatenate(spreads)
    for gate in (layer for layer in wide.layers if layer.has_relu6 and layer.shape[:2] == (1, 1)):
        scales[classes.of[gate]] = 1.0  # a scale would move its clamp, where a gate often lies
    scales[0] = 1.0
    return classes.rescaled(scales)
