"""The root of a sum of squares, such as the magnitude of a complex signal.

Squares in int8 would round all that is under a sixteenth of the peak to 0, so none is made. The length of (a, b) is
its largest projection on any direction, and a few directions come within 1% of it, however small it is.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.fixedpoint import quantize_weights
from vitis_offload.graph.layer import ChannelLink, Layer, ancestors
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.pool import largest_of
from vitis_offload.ops.base.composite import Composite
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import Context, Layout, Placed
from vitis_offload.ops.blocks.spelled_norms import base_of_square, reduced_axes
from vitis_offload.ops.blocks.totals import LANES, step_conv
from vitis_offload.ops.curves.ramps import Line
from vitis_offload.ops.moving.concat import Concat
from vitis_offload.ops.moving.movement import Reshape, Select

_DIRECTIONS = 4  # in a quadrant
_HALF_GAP = math.pi / 4 / _DIRECTIONS
_ANGLES = (2 * np.arange(_DIRECTIONS) + 1) * _HALF_GAP
_GAIN = _HALF_GAP / math.sin(_HALF_GAP)  # so that it is right on average
_MOST_TERMS = 8  # with more, the CPU is as quick
_MOST_SHIFT = 4  # between any two of its fix points
_TINY = 1e-30  # gives the root a gradient at 0


def _at(layer: Layer, fix: int, sources: list[Layer]) -> Layer:
    """Gives the layers between `sources` and it, which only move or compare, this fix point."""
    for part in ancestors([layer], lambda x: [] if x in sources else x.inputs):
        part.fix = part.fix if part in sources else fix
    return layer


def _absolute(x: Layer) -> Layer:
    minus = Line(np.full(x.shape[2], -1.0), np.zeros(x.shape[2])).layer(x, x.fix)
    return _at(largest_of([x, minus]), x.fix, [x, minus])


def _length(first: Layer, second: Layer, fix: int) -> Layer:
    """Of two maps that are never negative."""
    (height, width, channels), common = first.shape, min(first.fix, second.fix)
    rows = _at(Reshape.of(Concat.of([first, second], 1), (2 * height, width, channels)), common, [first, second])
    projections: list[Layer] = []
    for angle in _ANGLES:
        taps = _GAIN * 2.0 ** (fix - common) * np.array([math.cos(angle), math.sin(angle)])
        conv = step_conv(rows, np.tile(taps.reshape(1, 2, 1, 1), (channels, 1, 1, 1)), np.zeros(channels), fix)
        projections.append(replace(conv, shape=first.shape, stride=(2, 1)))
    return _at(largest_of(projections), fix, projections)


@dataclass(eq=False, repr=False, kw_only=True)
class Magnitude(Composite):
    """sqrt(a * a + b * b + epsilon)."""

    epsilon: float = 0.0

    @property
    def is_pixelwise(self) -> bool:
        return True

    def forward(self, *x: Any) -> Any:
        floor = x[0].new_tensor(self.epsilon * self.scales**2 + _TINY).view(-1, 1, 1)
        return (x[0].square() + x[1].square() + floor).sqrt()

    def to_relax(self, *x: Any) -> Any:
        squares = relax.op.add(*map(relax.op.square, x))
        return relax.op.sqrt(relax.op.add(squares, relax.const(self.epsilon, "float32")))

    def channel_links(self) -> list[ChannelLink]:
        return self.straight_links()

    def settle_fix(self) -> None:
        coarsest = min(x.fix for x in (self, *self.inputs))
        for x in (self, *self.inputs):
            x.cap_fix(coarsest + _MOST_SHIFT)

    def steps(self) -> Layer:
        height, width, channels = self.shape
        side = max(n for n in range(1, max(1, LANES // channels) + 1) if width % n == 0)
        wide = (height, width // side, side * channels)  # so that a thin map fills the DPU's lanes
        first, second = (_absolute(_at(Reshape.of(x, wide), x.fix, [x])) for x in self.inputs)
        length = _length(first, second, self.fix)
        floor = quantize_weights(math.sqrt(self.epsilon) * self.scales, self.fix)
        if floor.any():
            data = np.tile(floor, (*wide[:2], side))
            length = _length(length, Constant(shape=wide, data=data, fix=self.fix), self.fix)
        return _at(Reshape.of(length, self.shape), self.fix, [length])


def _summands(node: Node) -> list[Node]:
    found = [node]
    while len(found) <= _MOST_TERMS and (total := next((x for x in found if x.op == "add"), None)):
        found.remove(total)
        found += total.args
    return found


def _slices(total: Node, context: Context) -> tuple[list[Layer], tuple[int, ...]] | None:
    """If it sums the squares of a few channels: those, and the order of its own axes."""
    x = base_of_square(total.args[0]) if total.op == "sum" and total in context.order else None
    if x is None or len(axes := reduced_axes(total)) != 1 or not context.placed(x):
        return None
    layout = Layout.channels_at(min(axes), x.shape)
    if layout.shape[2] > _MOST_TERMS or (source := context.take(x, layout)).is_input:
        return None
    summed = {axis % len(x.shape) for axis in total.attrs["axis"] or range(len(x.shape))}
    kept = [axis for axis in range(len(x.shape)) if total.attrs["keepdims"] or axis not in summed]
    order = tuple(kept.index(axis) for axis in layout.order if axis in kept)
    return [source], order


def _bases(squares: list[Node], node: Node, context: Context) -> tuple[list[Layer], tuple[int, ...]] | None:
    bases = [x for square in squares if square in context.order and (x := base_of_square(square))]
    if not 1 < len(bases) == len(squares) <= _MOST_TERMS:
        return None
    if not all(x.shape == node.shape and context.placed(x) for x in bases):
        return None
    layout = context.layout(*bases)
    return [context.take(x, layout) for x in bases], layout.order


def _halved(x: Layer, block: str) -> list[Layer]:
    """Maps of one channel, whose squares sum to those of all of its channels."""
    odd: list[Layer] = []
    while (count := x.shape[2]) > 2:
        odd += [Select.of(x, np.array([count - 1]))] * (count % 2)
        halves = [Select.of(x, start + np.arange(count // 2)) for start in (0, count // 2)]
        x = Magnitude(inputs=halves, shape=halves[0].shape, block=block)
    return [*odd, *(Select.of(x, np.array([channel])) for channel in range(count))]


def root_of_squares(node: Node, context: Context) -> Placed | None:
    """If the node is one. More than two terms are taken in pairs."""
    is_root = node.op == "sqrt" or (node.op == "power" and node.args[1].is_scalar(0.5))
    if not is_root or node.dtype != "float32" or not node.shape:
        return None
    summands = _summands(node.args[0])
    numbers, squares = [x.value for x in summands if x.value is not None], [x for x in summands if x.value is None]
    if any(x.size > 1 or x.item() < 0 for x in numbers) or any(x.shape != node.shape for x in squares):
        return None
    found = _slices(squares[0], context) if len(squares) == 1 else _bases(squares, node, context)
    if found is None:
        return None
    (terms, order), block = found, context.block(node)
    if len(terms) == 1:
        terms = _halved(terms[0], block)
    while len(terms) > 1:
        epsilon = float(sum(x.item() for x in numbers)) * (len(terms) == 2)
        terms = [*terms[2:], Magnitude(inputs=terms[:2], shape=terms[0].shape, epsilon=epsilon, block=block)]
    return Placed(terms[0], order)
