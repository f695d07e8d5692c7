"""Which channels can be rescaled without changing the float function, and the rescaling itself.

ReLU, pools, adds and concats let a positive scale on a channel pass through, so the channels that they join form a
class with one scale. A convolution ends the class: its weights undo one scale and apply the next.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.fixedpoint import RELU6_FIX, widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv

_SATURATES_AT_SIX = 127 / (6 * 2**RELU6_FIX)
_LARGEST_NUDGE = 0.2  # beyond this, a channel would clip or lose more than its bias gains
_CLAMP_NUDGE = 0.1  # where saturation is a ReLU6's clamp, which moves by as much


def _classes(count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Label each of `count` things with the least thing that it is joined to."""
    labels = np.arange(count)
    while (labels[left] != labels[right]).any():
        least = np.minimum(labels[left], labels[right])
        for side in (labels[left], labels[right]):
            np.minimum.at(labels, side, least)
        while (labels != labels[labels]).any():
            labels = labels[labels]
    return labels


class ScaleClasses:
    """`of[layer]` gives the class of each of its channels. Class 0 holds those whose scale must stay 1.

    With `through_relu6`, the channels of a ReLU6 are not pinned for its sake, and are all free or all pinned.
    """

    def __init__(self, graph: LayerGraph, through_relu6: bool = False) -> None:
        self.graph = graph
        ends = np.cumsum([1] + [layer.shape[2] for layer in graph.layers])
        own = {layer: np.arange(start, stop) for layer, start, stop in zip(graph.layers, ends, ends[1:])}
        pinned = [layer for layer in graph.outputs if layer.offset is None]
        pairs = []
        for layer in graph.layers:
            links = layer.channel_links()
            pairs += [(own[source][theirs], own[layer][ours]) for source, theirs, ours in links or []]
            if not layer.absorbs_scales:  # links are in the order of the inputs; one without, such as a gate, is pinned
                pinned += layer.inputs[len(links or []) :]
            if links is None or (layer.has_relu6 and not through_relu6):
                pinned.append(layer)
        while True:
            left, right = (np.concatenate(side) for side in zip(*pairs, *((own[x], 0 * own[x]) for x in pinned)))
            kinds, labels = np.unique(_classes(ends[-1], left, right), return_inverse=True)
            partly = [x for x in graph.layers if x.has_relu6 and labels[own[x]].any() and not labels[own[x]].all()]
            if not partly:
                break
            pinned += partly
        self.count = len(kinds)
        self.of = {layer: labels[channels] for layer, channels in own.items()}

    def families(self) -> np.ndarray:
        """Labels for the classes, equal where they share a tensor. A family of 0 cannot be rescaled as a whole."""
        firsts = np.concatenate([np.full(len(classes), classes[0]) for classes in self.of.values()])
        return _classes(self.count, np.concatenate(list(self.of.values())), firsts)

    def rescaled(self, scales: np.ndarray) -> LayerGraph:
        """The same function, with each class's channels times its scale."""

        def rescale(old: Layer, new: Layer) -> Layer:
            after = scales[self.of[old]]
            if (after != 1).any():
                new.scale = new.scales * after
            return new.rescaled([scales[self.of[source]] for source in old.inputs], after)

        return self.graph.rebuilt(rescale)


def with_unit_gates(graph: LayerGraph) -> LayerGraph:
    """The same function, with the input of each x * gate(x) scaled so that the gate's top is 127/128, as in int8."""
    users = graph.users()

    def rescale(old: Conv, new: Conv) -> Layer:
        user, *others = users[old] or [None]
        if others or not (user and user.gate_gain) or new.has_relu6:
            return new
        factor = user.gate_gain * 128 / 127
        return replace(new, weights=new.weights * factor, bias=new.bias * factor, scale=new.scales * factor)

    return graph.rebuilt(rescale, Conv)


def with_full_relu6(graph: LayerGraph) -> LayerGraph:
    """The same function, with 6 scaled from 96 to 127, where int8's own saturation is the upper clamp."""
    classes = ScaleClasses(graph, through_relu6=True)
    scales = np.ones(classes.count)
    for layer in (layer for layer in graph.layers if layer.has_relu6):
        scales[classes.of[layer]] = _SATURATES_AT_SIX
    scales[0] = 1.0
    return classes.rescaled(scales)


def with_whole_biases(graph: LayerGraph) -> LayerGraph:
    """The same function, with channels rescaled slightly so that biases are whole steps of their int8.

    A bias's rounding error is the same at every pixel, so nothing averages it out. Later convolutions can hide it in
    their weights, because their inputs have a mean; so where several share a scale, the first one chooses it.
    """
    classes = ScaleClasses(graph, through_relu6=True)
    scales, largest = np.ones(classes.count), np.full(classes.count, _LARGEST_NUDGE)
    for layer in (layer for layer in graph.layers if layer.has_relu6):
        np.minimum.at(largest, classes.of[layer], _CLAMP_NUDGE * (layer.scale is not None))
    for conv in reversed(graph.of(Conv)):
        steps = np.abs(conv.bias, dtype=np.float64) * 2.0 ** widest_fix(float(np.abs(conv.bias).max()))
        nudges = np.rint(steps) / np.maximum(steps, 1e-9)
        near = np.abs(nudges - 1) <= largest[classes.of[conv]]
        scales[classes.of[conv][near]] = nudges[near]
    scales[0] = 1.0
    return classes.rescaled(scales)
