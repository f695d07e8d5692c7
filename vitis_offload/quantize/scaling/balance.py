"""Prepares an attention's queries and keys, of which only the product matters, to make the most of int8."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Attention, Conv
from vitis_offload.quantize.measuring.activations import Batch, float_values, one_by_one

_SAMPLES = 8
_DEVIATIONS, _FILLED = 4.0, 0.9
_WIDEST_RATIO = 16.0


def _maker(layer: Layer, users: dict[Layer, list[Layer | None]], convs: set[Conv]) -> Conv | None:
    """The convolution that makes these channels for this use alone, though their pixels may be moved on the way."""
    while len(users[layer]) == 1:
        if layer in convs:
            return next((conv for conv in convs if conv is layer and not conv.activation), None)
        if not layer.moves_only_pixels:
            break
        layer = layer.inputs[0]
    return None


def _moments(graph: LayerGraph, batch: Batch, layers: set[Conv]) -> dict[Layer, np.ndarray]:
    """Each is [sample, (least, most, mean, mean square), channel]."""
    found: dict[Layer, list[np.ndarray]] = {layer: [] for layer in layers}
    for sample in one_by_one([x[:_SAMPLES] for x in batch]):
        for layer, value in float_values(graph, sample):
            if layer in found:
                rows = value.reshape(-1, layer.shape[2])
                found[layer].append(np.stack([rows.min(0), rows.max(0), rows.mean(0), np.square(rows).mean(0)]))
    return {layer: np.array(samples, np.float64) for layer, samples in found.items()}


def _reach(moments: np.ndarray, centre: np.ndarray) -> np.ndarray:
    mean, square = moments[:, 2:].mean(0)
    expected = np.abs(mean - centre) + _DEVIATIONS * np.sqrt(np.maximum(square - mean**2, 0))
    return np.maximum(np.abs(moments[:, :2] - centre).max((0, 1)), expected) + 1e-20


def with_balanced_attention(graph: LayerGraph, batch: Batch) -> LayerGraph:
    """The same function. The keys are centred, which a softmax cannot see; each channel of the queries is scaled to be
    as large as that of the keys, which is scaled the other way; and both then fill their range.
    """
    users, convs = graph.users(), set(graph.of(Conv))
    makers = {layer: [_maker(x, users, convs) for x in layer.inputs[1:]] for layer in graph.of(Attention)}
    pairs = {layer: (queries, keys) for layer, (queries, keys) in makers.items() if queries and keys}
    if not pairs:
        return graph
    moments = _moments(graph, batch, {conv for pair in pairs.values() for conv in pair})
    changes: dict[Layer, tuple[np.ndarray, np.ndarray]] = {}
    fills = {}
    for layer, (queries, keys) in pairs.items():
        centre = moments[keys][:, 2].mean(0)
        sizes = _reach(moments[queries], 0 * centre), _reach(moments[keys], centre)
        ratio = np.sqrt(sizes[1] / sizes[0])
        ratio = np.clip(ratio, np.median(ratio) / _WIDEST_RATIO, np.median(ratio) * _WIDEST_RATIO)
        peaks = float((sizes[0] * ratio).max()), float((sizes[1] / ratio).max())
        fills[layer] = [_FILLED * 128 * 2.0 ** -widest_fix(peak) / peak if peak > 1e-9 else 1.0 for peak in peaks]
        changes[queries], changes[keys] = (ratio * fills[layer][0], 0 * centre), (fills[layer][1] / ratio, centre)

    def changed(old: Conv, new: Conv) -> Layer:
        if old not in changes:
            return new
        factors, centre = changes[old]
        centred = replace(new, bias=new.bias - centre, offset=(centre / new.scales).astype(np.float32))
        return replace(centred.rescaled([np.ones(new.inputs[0].shape[2])], factors), scale=new.scales * factors)

    gains = {layer.name: layer.gain / np.prod(fill) for layer, fill in fills.items()}
    return graph.rebuilt(changed, Conv).rebuilt(
        lambda _, x: replace(x, gain=float(gains.get(x.name, x.gain))), Attention
    )
