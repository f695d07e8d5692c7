"""Step sizes are powers of two, so half of a range is often wasted. This scales whole tensors to waste less."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import Layer
from vitis_offload.ops import Conv
from vitis_offload.quantize.fitting.ranges import Ranges
from vitis_offload.quantize.measuring.sensitivity import Channels
from vitis_offload.quantize.scaling.equalize import WEIGHT_NOISE
from vitis_offload.quantize.scaling.scales import ScaleClasses

_OFFSETS = 2.0 ** (np.arange(6) / 6)  # the octave, in steps of 1 dB


def align(ranges: Ranges, stats: dict[str, Channels]) -> None:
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
            WEIGHT_NOISE * conv.size[0] * conv.size[1] * (gains @ inputs) / 12,
            float(np.abs(conv.weights).max()),
        )

        def noise() -> float:
            ratio = chosen[family[conv]] / chosen[family[conv.inputs[0]]]
            return weight * (2.0 ** -widest_fix(largest * ratio) / ratio) ** 2

        return noise

    terms: dict[int, list[Callable[[], float]]] = {label: [] for label in chosen}
    for layer in graph.layers:
        terms[family[layer]] += [tensor_noise(layer)] if not layer.shares_fix else []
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
