"""Lets the CPU undo a scale and an offset for each channel at a subgraph's ports, which int8 then uses to the full.

This changes what the xmodel's tensors mean, so it is done only for detectors, on request, or where small values
would otherwise be lost beside large ones.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np

from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv
from vitis_offload.quantize.measuring.activations import Batch, float_outputs, one_by_one, to_numpy, torch_inputs
from vitis_offload.quantize.scaling.scales import ScaleClasses

SURE_LOGIT = 8.0  # a logit this far out is a score within 0.0004 of 0 or 1, below any threshold in use
_SAMPLES = 8
_DEVIATIONS = 4
_THREE_BITS = 8  # what one scale must lose of a channel, for its input to be mapped unasked
_INPUT_HEADROOM = 1.25


def logits_of(layer: Layer) -> np.ndarray:
    """Which of its channels a mapped output holds as logits."""
    if layer.offset is None or layer.reach is None:
        return np.zeros(layer.shape[2], bool)
    return layer.reach == SURE_LOGIT


def with_full_inputs(graph: LayerGraph, batch: Batch) -> LayerGraph:
    """An input with a hard limit, as pixels have, is scaled to reach 127 there.

    It is not centred too, because the first convolution pads with the int8 zero.
    """
    users, factors = graph.users(), {}
    for layer, x in zip(graph.inputs, batch):
        peaks = np.abs(x).max((1, 2, 3))
        peak = float(peaks.max())
        if (
            layer.scale is None
            and peak
            and (peaks == peak).sum() > 1
            and all(user and user.weight_count for user in users[layer])
        ):
            factors[layer] = 127 / (peak * 2.0 ** widest_fix(peak))

    def undo(old: Conv, new: Conv) -> Layer:
        return (
            replace(new, weights=new.weights / np.float32(factors[old.inputs[0]])) if old.inputs[0] in factors else new
        )

    scaled = graph.rebuilt(undo, Conv)
    for old, new in zip(graph.inputs, scaled.inputs):
        if old in factors:
            new.scale = np.full(new.shape[2], factors[old])
    return scaled


def _input_map(layer: Layer, x: np.ndarray, readers: list[Conv]) -> tuple[np.ndarray, np.ndarray] | None:
    """A scale and an offset for each channel. Padding is the int8 zero, so a padded input cannot be centred."""
    low, high = x.min((0, 1, 2)).astype(np.float64), x.max((0, 1, 2)).astype(np.float64)
    middle, can_centre = (low + high) / 2, not any(any(c.pad + c.far_pad) or c.is_transposed for c in readers)
    offset = np.where(can_centre & (high > low) & (2 * np.abs(middle) > _THREE_BITS * (high - low)), middle, 0)
    reach = np.maximum(high - offset, offset - low)
    effect = reach * sum(np.abs(conv.dense_weights()).max((0, 1, 2)) for conv in readers)
    is_lost = (reach < reach.max() / _THREE_BITS) & (effect > effect.max() / _THREE_BITS)
    if not offset.any() and not is_lost.any():
        return None
    return 1 / (_INPUT_HEADROOM * np.where(reach > 0, reach, reach.max())), offset.astype(np.float32)


def with_inputs_in_own_units(graph: LayerGraph, batch: Batch) -> LayerGraph:
    """For depth in millimetres beside colour, or a thermal camera's counts, which vary little and lie far from 0."""
    users, convs, maps = graph.users(), graph.of(Conv), {}
    for layer, x in zip(graph.inputs, batch):
        readers = [conv for conv in convs if conv.inputs[0] is layer]
        if readers and len(readers) == len(users[layer]) and (found := _input_map(layer, x, readers)):
            maps[layer] = found

    def mapped(old: Layer, new: Layer) -> Layer:
        if old in maps:
            new.scale, new.offset = maps[old]
        elif isinstance(new, Conv) and old.inputs[0] in maps:
            scale, offset = maps[old.inputs[0]]
            bias = new.bias + new.dense_weights().sum((1, 2), np.float64) @ offset
            return replace(new, bias=bias).rescaled([scale], np.ones(new.shape[2]))
        return new

    return graph.rebuilt(mapped)


def _makers(layer: Layer, channels: np.ndarray, users: dict[Layer, list[Layer | None]]) -> dict[Layer, np.ndarray]:
    """The layers from the last convolutions to an output, each with the output's channels that it holds.

    It is empty if anything else would notice an offset on them.
    """
    if len(users[layer]) > 1 or not layer.carries_offsets:
        return {}
    if layer.weight_count:
        return {layer: channels}
    parts = [_makers(source, channels[ours], users) for source, _, ours in layer.channel_links() or []]
    return {layer: channels} | {key: value for part in parts for key, value in part.items()} if all(parts) else {}


def with_mapped_outputs(graph: LayerGraph, batch: Batch, logits: list[np.ndarray]) -> LayerGraph:
    """Each channel is centred, and equalization may scale it. Those marked as logits saturate where scores do."""
    users, changes = graph.users(), {}
    samples = [float_outputs(graph, sample) for sample in one_by_one([x[:_SAMPLES] for x in batch])]
    for output, values, is_logit in zip(graph.outputs, zip(*samples), logits):
        rows = np.concatenate(values).reshape(-1, output.shape[2])
        # A few samples say nothing of one channel's range, if each holds only one value of it.
        middle = np.quantile(rows, [0.001, 0.999], None if len(rows) < 8 * _SAMPLES else 0).mean(0)
        offset, reach = np.where(is_logit, 0, middle).astype(np.float32), np.where(is_logit, SURE_LOGIT, np.inf)
        for layer, channels in _makers(output, np.arange(output.shape[2]), users).items():
            changes[layer] = offset[channels], reach[channels]

    def shift(old: Layer, new: Layer) -> Layer:
        if old in changes:
            new.offset, new.reach = changes[old]
        return new

    def rebias(_: Conv, conv: Conv) -> Layer:
        return conv if conv.offset is None else replace(conv, bias=conv.bias - conv.offset)

    return graph.rebuilt(shift).rebuilt(rebias, Conv)


def with_level_outputs(graph: LayerGraph, batch: Batch) -> LayerGraph:
    """Each output channel that its last layer can scale is brought to the size of the largest."""
    graph = graph.rebuilt()
    samples = [graph.forward(*torch_inputs(graph, sample)) for sample in one_by_one(batch)]
    freed = [output.offset is None and not output.gives_index for output in graph.outputs]
    for output in compress(graph.outputs, freed):
        output.offset = np.zeros(output.shape[2], np.float32)  # which frees its scales
    classes = ScaleClasses(graph)
    scales = np.full(classes.count, np.inf)
    sizes = {}
    for output, values in zip(graph.outputs, zip(*samples)):
        rows = np.concatenate([to_numpy(y).reshape(-1, output.shape[2]) for y in values])
        # A few samples understate a channel's peak more than its spread.
        sizes[output] = np.maximum(np.abs(rows).max(0), np.abs(rows.mean(0)) + _DEVIATIONS * rows.std(0))
    largest = max(own.max() for own in sizes.values())  # of all, since outputs cut from one layer share its step
    for output, own in sizes.items():
        np.minimum.at(scales, classes.of[output][own > 0], largest / own[own > 0])
    scales[0] = 1.0
    graph = classes.rescaled(np.where(np.isfinite(scales), scales, 1.0))
    for output in compress(graph.outputs, freed):
        output.offset = None  # pinned again, or equalizing would give the large channels back their precision
    return graph
