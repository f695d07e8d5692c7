"""Holds a tensor as two where a few of its pixels are far larger than the rest, as some of a ViT's tokens are.

The *bulk* has the range of the ordinary pixels, and saturates. The *excess* is what that cuts off, at a much coarser
step, and is 0 almost everywhere. A convolution starts a pair. Sums, moves, gated curves and further convolutions take
each half on its own, and a norm ends it. Both halves are ordinary layers, so code generation knows nothing of pairs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Add, Conv, Norm
from vitis_offload.ops.moving.movement import Saturation
from vitis_offload.quantize.measuring.activations import Batch, float_values, one_by_one
from vitis_offload.quantize.measuring.sensitivity import Gains
from vitis_offload.quantize.remedies.offers import Offer, work_of

_SAMPLES = 16
_OUTLYING, _FAR = 4.0, 10.0  # times the median pixel's largest value: a pixel that is set aside; a tensor with a tail
_CLEARLY_MORE, _MARGIN = 1.5, 1.2
_LEAST_SHARE = 0.03  # of the predicted noise, which a pair must save


class Tail(NamedTuple):
    """Of each channel, in the model's own units."""

    ordinary: np.ndarray  # the largest size in the ordinary pixels
    least: np.ndarray
    most: np.ndarray
    is_long: bool

    @property
    def peak(self) -> np.ndarray:
        return np.maximum(-self.least, self.most)


def _tails(graph: LayerGraph, batch: Batch) -> dict[Layer, Tail]:
    seen, bounds = {layer: np.zeros((3, layer.shape[2])) for layer in graph.layers}, graph.bounds()
    long = dict.fromkeys(graph.layers, False)
    for sample in one_by_one([x[:_SAMPLES] for x in batch]):
        for layer, value in float_values(graph, sample):
            rows = (np.clip(value, *bounds[layer]) if layer in bounds else value).reshape(-1, layer.shape[2])
            sizes = np.abs(rows)
            largest = sizes.max(1)
            usual = np.median(largest)
            found = sizes[largest <= _OUTLYING * usual].max(0), -rows.min(0), rows.max(0)
            np.maximum(seen[layer], np.array(found) / layer.scales, out=seen[layer])
            long[layer] |= bool(largest.max() > _FAR * usual > 0)
    return {layer: Tail(ordinary, -under, most, long[layer]) for layer, (ordinary, under, most) in seen.items()}


class Search:
    def __init__(self, graph: LayerGraph, batch: Batch, gains: Gains) -> None:
        self.graph, self.tails, self.gains = graph, _tails(graph, batch), gains
        self._norms = {norm for norm in graph.of(Norm) if not norm.groups}
        self.convs = {conv for conv in graph.of(Conv) if conv.activation in (Activation.NONE, Activation.RELU)}
        self._linear = {add for add in graph.of(Add) if add.is_pixelwise and not add.relu}
        self._linear |= {conv for conv in graph.of(Conv) if not conv.activation and self.tails[conv].is_long}  # type: ignore[misc]

    def region(self, start: Layer) -> tuple[list[Layer], list[Layer]] | None:
        """The layers that would be pairs, and those that would end one. None if one of them cannot."""
        pairs, ends = {start: None}, list[Layer]()
        for layer in self.graph.layers:
            if not any(source in pairs for source in layer.inputs):
                continue
            moves = layer.only_moves and all(source in pairs for source in layer.inputs)
            if moves or layer in self._linear or layer.ends_like_relu:
                pairs[layer] = None
            elif layer in self._norms or layer in self.convs:
                ends.append(layer)
            else:
                return None
        return None if any(layer in pairs for layer in self.graph.outputs) else (list(pairs), ends)

    def noise(self, layers: list[Layer], paired: bool = False) -> float:
        """Up to a factor, if every channel had a step of its own."""
        sizes = ((x, self.tails[x].ordinary if paired else self.tails[x].peak) for x in layers if not x.shares_fix)
        return sum(float(self.gains[x.name] @ size**2) for x, size in sizes)

    @property
    def predicted(self) -> float:
        """The noise at the outputs, over their signal, with no pairs."""
        return self.noise(self.graph.layers) / 127**2 / 12

    def offers(self) -> list[Offer]:
        """A pair must save a larger share of the noise that is left than it adds of the work. Each may need those
        before it.
        """
        chosen, found = set[Layer](), list[Offer]()
        whole = left = self.noise(self.graph.layers)
        for conv in self.graph.layers:
            starts = conv in self.convs and conv not in chosen and self.tails[conv].is_long
            if starts and chosen.isdisjoint(conv.inputs) and (region := self.region(conv)):
                new = [layer for layer in region[0] if layer not in chosen]
                ends = [layer for layer in region[1] if chosen.isdisjoint(layer.inputs)]
                saved, work = self.noise(new) - self.noise(new, True), work_of(new + ends) / work_of(self.graph.layers)
                if saved > left * max(_LEAST_SHARE, work):
                    found.append(Offer("pairs", saved / whole, work, {x.name: self.tails[x] for x in new}, True))
                    chosen, left = chosen | set(new), left - saved
        return found


def with_bulk_ranges(graph: LayerGraph, pairs: dict[str, Tail]) -> LayerGraph:
    """So that equalization and the ranges see only the bulk."""

    def limited(_: Layer, layer: Layer) -> Layer:
        if tail := pairs.get(layer.name):
            layer.reach = np.where(tail.peak > _CLEARLY_MORE * tail.ordinary, _MARGIN * tail.ordinary, np.inf)
        return layer

    return graph.rebuilt(limited)


@dataclass
class _Expansion:
    pairs: dict[str, Tail]
    convs: set[Layer]
    excess: dict[Layer, Layer]  # by the layer that holds the bulk

    def _other_half(self, layer: Layer, suffix: str = "excess", **changes: object) -> Layer:
        half = replace(layer, name=f"{layer.name}__{suffix}", reach=None, **changes)  # type: ignore[arg-type]
        if layer.name in self.pairs and not layer.shares_fix:
            half.fix = min(layer.fix, widest_fix(float((self.pairs[layer.name].peak * layer.scales).max())))
        half.fix = min(x.fix for x in half.inputs) if layer.shares_fix else half.fix
        return half

    def _started(self, conv: Conv) -> Layer:
        limit, tail = 127 * 2.0**-conv.fix, self.pairs[conv.name]

        def beyond(sign: int, suffix: str) -> Layer:
            weights, bias = sign * conv.weights, (sign * conv.bias - limit).astype(np.float32)
            return self._other_half(conv, suffix, weights=weights, bias=bias, activation=Activation.RELU)

        excess = beyond(1, "above")
        if (tail.least * conv.scales).min() < -2 * limit:
            below = beyond(-1, "below")
            minus = replace(Conv.affine(below, -1), name=f"{conv.name}__minus", origin=conv.origin, fix=below.fix)
            excess = Add(inputs=[excess, minus], shape=conv.shape, name=f"{conv.name}__excess", fix=below.fix)
        bulk = Saturation(inputs=[conv], shape=conv.shape, name=f"{conv.name}__bulk", scale=conv.scale, fix=conv.fix)
        bulk.origin = excess.origin = conv.origin
        self.excess[bulk] = excess
        return bulk

    def _through_conv(self, conv: Conv, excess: Layer) -> Layer:
        half = self._other_half(conv, inputs=[excess], bias=0 * conv.bias, activation=Activation.NONE, offset=None)
        if conv.name in self.pairs:
            self.excess[conv] = half
            return conv
        bulk = replace(conv, name=f"{conv.name}__bulk", activation=Activation.NONE)
        same = {key: getattr(conv, key) for key in ("shape", "name", "origin", "fix", "scale", "offset", "reach")}
        return Add(inputs=[bulk, half], relu=bool(conv.activation), **same)

    def __call__(self, old: Layer, new: Layer) -> Layer:
        halves = [self.excess[source] for source in new.inputs if source in self.excess]
        if old in self.convs and (halves or new.name in self.pairs):
            return self._through_conv(new, *halves) if halves else self._started(new)  # type: ignore[arg-type]
        if not halves:
            return new
        if new.name not in self.pairs:  # a norm
            return replace(new, inputs=[*new.inputs, *halves])
        if new.ends_like_relu:
            opened = Conv.affine(halves[0], new.scales / new.inputs[0].scales, activation=Activation.RELU)
            self.excess[new] = self._other_half(
                replace(opened, name=new.name, origin=new.origin, fix=new.fix, scale=new.scale)
            )
        else:
            self.excess[new] = halves[0] if len(halves) < len(new.inputs) else self._other_half(new, inputs=halves)
        return new


def with_pairs(fixed: LayerGraph, pairs: dict[str, Tail]) -> LayerGraph:
    """The same function, with an excess beside each of these layers. Their own fix points must be final."""
    return fixed.rebuilt(_Expansion(pairs, set(fixed.of(Conv)), {})) if pairs else fixed


def for_pricing(graph: LayerGraph, pairs: dict[str, Tail]) -> LayerGraph:
    """With the layers that these pairs would add, before any range is known."""
    graph = graph.rebuilt()
    for layer in (layer for layer in graph.layers if layer.name in pairs):
        layer.fix = widest_fix(float((pairs[layer.name].ordinary * layer.scales).max()))
    return with_pairs(graph, pairs)
