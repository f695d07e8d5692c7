"""Lets the CPU undo a scale and an offset for each channel at a subgraph's ports, which int8 then uses to the full.

This changes what the xmodel's tensors mean, so it is done only for detectors, on request, or where small values
would otherwise be lost beside large ones.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv
from vitis_offload.quantize.measuring.activations import Batch, float_outputs, one_by_one, to_numpy, torch_inputs
from vitis_offload.quantize.scaling.scales import ScaleClasses

SURE_LOGIT = 8.0  # a logit this far out is a score within 0.0004 of 0 or 1, below any threshold in use
_SAMPLES = 8
_DEVIATIONS = 4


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
        if peak and (peaks == peak).sum() > 1 and all(user and user.weight_count for user in users[layer]):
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
    for output in (output for output in graph.outputs if output.offset is None and not output.gives_index):
        output.offset = np.zeros(output.shape[2], np.float32)  # which frees its scales
    classes = ScaleClasses(graph)
    scales = np.full(classes.count, np.inf)
    for output, values in zip(graph.outputs, zip(*samples)):
        rows = np.concatenate([to_numpy(y).reshape(-1, output.shape[2]) for y in values])
        # A few samples understate a channel's peak more than its spread.
        sizes = np.maximum(np.abs(rows).max(0), np.abs(rows.mean(0)) + _DEVIATIONS * rows.std(0))
        if (sizes > 0).any():
            np.minimum.at(scales, classes.of[output][sizes > 0], sizes.max() / sizes[sizes > 0])
    scales[0] = 1.0
    return classes.rescaled(np.where(np.isfinite(scales), scales, 1.0))
