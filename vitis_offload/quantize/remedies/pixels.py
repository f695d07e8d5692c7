"""Holds a photo's own 256 levels, as pixel - 128, so that the input is not rounded at all.

A second rounding gives a whole patch of one colour the same error, and takes much of a dark frame's few levels. The
int8 zero is then grey, and no longer the model's padding. So the DPU first copies the photo into a border of that.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.stages import components
from vitis_offload.ops import Concat, Constant, Conv
from vitis_offload.quantize.measuring.activations import Batch
from vitis_offload.quantize.measuring.sensitivity import Channels
from vitis_offload.quantize.remedies.offers import Offer, coherence

PIXEL_FIX = 7
_OFF_LEVEL = 0.01  # of a level, which float32 may be out by


class Levels(NamedTuple):
    """Of each channel, in the model's own units."""

    black: np.ndarray
    step: np.ndarray


def _levels(x: np.ndarray) -> Levels | None:
    """None unless the samples run from black to white, the first in whole levels, and 0 is about grey.

    Centring an input of 0 to 1 gives the first layer a large bias, whose rounding costs YOLOv8n what the levels gain.
    """
    black, white = (ends.astype(np.float64) for ends in (x.min((0, 1, 2)), x.max((0, 1, 2))))
    if (np.abs(white + black) >= (white - black) / 2).any():
        return None
    levels = (x[0] - black) / (step := (white - black) / 255)
    return Levels(black, step) if np.abs(levels - np.rint(levels)).max() < _OFF_LEVEL else None


def offers(graph: LayerGraph, batch: Batch, stats: dict[str, Channels]) -> list[Offer]:
    """The other tensors' noise is predicted as if each of their channels had a step of its own."""

    def noise(layer: Layer, peaks: np.ndarray | float) -> float:
        return float((stats[layer.name].gain * peaks**2).sum()) * coherence(layer)

    users, found = graph.users(), []
    others = sum(noise(x, stats[x.name].peak) for x in graph.layers if not (x.shares_fix or x.is_input))
    for layer, x in zip(graph.inputs, batch):
        is_read_plainly = all(isinstance(user, Conv) and not user.is_transposed for user in users[layer])
        if is_read_plainly and layer.offset is None and (levels := _levels(x)):
            own = noise(layer, 127 * 2.0 ** -widest_fix(float(np.abs(layer.held(x[0])).max())))
            found += [Offer("pixels", own / (own + others), 0.0, {layer.name: levels})] if own > 0 else []
    return found


def _bordered(conv: Conv) -> Layer:
    """Its input, with its padding spelled out."""
    x = source = conv.inputs[0]
    padding = source.held(np.zeros(source.shape[2], np.float32))
    for axis in (1, 0):
        parts = [x]
        for end, size in enumerate((conv.pad[axis], conv.far_pad[axis])):
            shape = (*((x.shape[0], size) if axis else (size, x.shape[1])), x.shape[2])
            data, name = np.full(shape, padding, np.float32), f"{conv.name}__border{axis}{end}"
            if size:
                parts.insert(end * len(parts), Constant(shape=shape, data=data, name=name, origin=conv.origin))
        if len(parts) > 1:
            x = replace(Concat.of(parts, axis), name=f"{conv.name}__bordered{axis}", origin=conv.origin)
    return x


def with_exact_pixels(graph: LayerGraph, inputs: dict[str, Levels]) -> LayerGraph:
    """The same function."""

    def changed(old: Layer, new: Layer) -> Layer:
        if levels := inputs.get(old.name):
            reach = 2**PIXEL_FIX * levels.step
            new.scale, new.offset, new.reach = 1 / reach, (levels.black + reach).astype(np.float32), reach
        elif isinstance(new, Conv) and old.inputs[0].name in inputs:
            was, now = old.inputs[0], new.inputs[0]
            bias = new.bias + new.dense_weights().sum((1, 2), np.float64) @ (now.offset * was.scales)
            padded = replace(new, inputs=[_bordered(new)], pad=(0, 0), bias=bias)
            return padded.rescaled([now.scales / was.scales], np.ones(new.shape[2]))
        return new

    return graph.rebuilt(changed)


def pixel_layers(graph: LayerGraph) -> dict[Layer, Layer]:
    """Each exact input, and what holds its border, with that input."""
    joined = components(dict.fromkeys(graph.layers, 0), lambda x: x.inputs if x.shares_fix else [])
    return {layer: x for own in joined for x in own if x.is_input and x.reach is not None for layer in own}


def carried_over(stats: dict[str, Channels], graph: LayerGraph, batch: Batch) -> dict[str, Channels]:
    """With those of the layers that now hold pixels, in which nothing is rounded."""
    powers = {layer: np.square(layer.held(x)).mean((0, 1, 2), np.float64) for layer, x in zip(graph.inputs, batch)}
    return stats | {
        layer.name: Channels(0 * powers[x], np.ones(x.shape[2]), powers[x], np.ones(x.shape[2]))
        for layer, x in pixel_layers(graph).items()
    }
