"""Weighted sums of bilinear samples, as deformable attention takes, from a DPU output where it lies.

Channels lie together there, so each corner of a sample is a few vectors. Levels are weighed and added as integers, and
a sum is converted once, when it is whole.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tvm import te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from vitis_offload.cpu.in_place import Levels
from vitis_offload.cpu.strides import Strides

MOST_POINTS = 64  # in one sum, for a block's corners to stay in the cache
_BLOCK = 16  # the sums whose corners are found together, as the lanes of vectors
_WHOLE = 32767.0  # what the sizes of a sum's shares add up to, as 16-bit integers
_LEAST, _ONE = 1e-30, tirx.const(1, "float32")
_MOST_LANES = 32  # channels, whose sums stay in registers


class Operand(NamedTuple):
    """Elements of one of the kernel's float tensors, each `* gain + bias`."""

    tensor: int
    strides: Strides
    gain: float = 1.0
    bias: float = 0.0


class Scale(NamedTuple):
    """One of the maps that are sampled, and its points."""

    start: int  # from the first map's
    sizes: tuple[int, int]  # across, then down
    steps: tuple[int, int]
    clamps: bool  # at its border, beyond which it is otherwise 0
    aligns_corners: bool
    grid: Operand  # [sum, point, across or down]
    weights: Operand | None  # [sum, point]

    @property
    def points(self) -> int:
        return self.grid.strides.shape[1]


class Sampling(NamedTuple):
    """Its result is [sum, channel]."""

    starts: Strides  # of each sum's channels, in the first pixel of the first map
    channels: int
    scales: tuple[Scale, ...]

    @property
    def sums(self) -> int:
        return self.starts.shape[0]

    @property
    def points(self) -> int:
        return sum(scale.points for scale in self.scales)

    @property
    def lanes(self) -> int:
        return max(size for size in range(1, _MOST_LANES + 1) if self.channels % size == 0)


def _flat(buffer: Any) -> Any:
    size = math.prod(int(extent) for extent in buffer.shape)
    return T.decl_buffer((size,), buffer.dtype, data=buffer.data, layout=None)


def _room(*shape: int, dtype: str = "float32") -> Any:
    return T.alloc_buffer(shape, dtype, layout=None)


def _neighbours(given: Any, scale: Scale, axis: int) -> list[tuple[Any, Any]]:
    """The two pixels along an axis: each one's offset, which is always inside the map, and its share."""
    size, grid = scale.sizes[axis], scale.grid
    half = (size - scale.aligns_corners) / 2
    at = T.Bind(given * (grid.gain * half) + (grid.bias * half + (size - 1) / 2))
    low, high = (tirx.const(end, "float32") for end in ((0, size - 1) if scale.clamps else (-1, size)))
    at = T.Bind(te.min(tirx.Select(at > low, at, low), high))  # a NaN too comes to lie at the edge
    found, first = [], T.Bind(te.floor(at))
    for pixel, share in ((first, 1 - (at - first)), (first + 1, at - first)):
        inside = T.Bind(te.min(te.max(pixel, 0.0), size - 1.0))
        offset = T.Bind(inside.astype("int32") * scale.steps[axis])
        found.append((offset, T.Bind(tirx.Select(tirx.EQ(inside, pixel), share, 0.0))))
    return found


class _Kernel:
    """Emits the work on a block of neighbouring sums."""

    def __init__(self, plan: Sampling, levels: Levels, tensors: Sequence[Any]) -> None:
        self.plan, self.levels, self.tensors, self.size = plan, levels, tensors, min(_BLOCK, plan.sums)
        self.is_whole = str(levels.data.dtype) == "int8"  # or else it is the float model's
        self.given = _room(plan.points, 3, self.size)  # across, down and weight
        self.places = _room(plan.points, 4, self.size, dtype="int32")
        self.shares = _room(plan.points, 4, self.size, dtype="int16" if self.is_whole else "float32")
        self.spread, self.factor, self.covered = (_room(self.size) for _ in range(3))

    @property
    def _scales(self) -> Iterator[tuple[Scale, int]]:
        """Each with the number of its first point."""
        return zip(self.plan.scales, itertools.accumulate((scale.points for scale in self.plan.scales), initial=0))

    def _weight(self, scale: Scale, point: Any, lane: Any) -> Any:
        return self.given[point, 2, lane] * scale.weights.gain + scale.weights.bias if scale.weights else _ONE

    def fetch(self, first: Any) -> None:
        for scale, earlier in self._scales:
            wanted = [(scale.grid, [0]), (scale.grid, [1]), *([(scale.weights, [])] if scale.weights else [])]
            with T.serial(0, self.size) as lane, T.unroll(0, scale.points) as point:
                for index, (operand, at) in enumerate(wanted):
                    value = self.tensors[operand.tensor][operand.strides.place([first + lane, point, *at])]
                    T.buffer_store(self.given, value, [earlier + point, index, lane])

    def find_factors(self) -> None:
        with T.vectorized(0, self.size) as lane:
            points = ((scale, earlier + point) for scale, earlier in self._scales for point in range(scale.points))
            spread = T.Bind(sum(te.abs(self._weight(*point, lane)) for point in points) + _LEAST)
            T.buffer_store(self.spread, spread * (self.levels.step / _WHOLE), [lane])
            T.buffer_store(self.factor, _WHOLE / spread, [lane])
            T.buffer_store(self.covered, 0.0, [lane])

    def find_corners(self, scale: Scale, point: Any, lane: Any) -> None:
        columns, rows = (_neighbours(self.given[point, axis, lane], scale, axis) for axis in range(2))
        weight = T.Bind(self._weight(scale, point, lane) * self.factor[lane])
        rows = [(T.Bind(offset + scale.start), T.Bind(share * weight)) for offset, share in rows]
        for corner, (row, column) in enumerate(itertools.product(rows, columns)):
            share = (
                te.floor(row[1] * column[1] + 0.5).astype("int32").astype("int16")
                if self.is_whole
                else row[1] * column[1]
            )
            T.buffer_store(self.places, row[0] + column[0], [point, corner, lane])
            T.buffer_store(self.shares, share, [point, corner, lane])
        if self.levels.maps:  # an offset counts only for the corners that are inside
            inside = (rows[0][1] + rows[1][1]) * (columns[0][1] + columns[1][1])
            T.buffer_store(self.covered, self.covered[lane] + inside * (1 / self.levels.step), [lane])

    def add_up(self, own: Any, start: Any) -> Callable[[Any], Any]:
        """For the channels from this place on. Returns a function from a lane to its sum."""
        dtype, lanes, maps = "int32" if self.is_whole else "float32", self.plan.lanes, self.levels.maps
        totals = _room(lanes, dtype=dtype)
        with T.vectorized(0, lanes) as lane:
            T.buffer_store(totals, tirx.const(0, dtype), [lane])
        with T.serial(0, self.plan.points) as point, T.unroll(0, 4) as corner:
            place, share = T.Bind(start + self.places[point, corner, own]), self.shares[point, corner, own]
            with T.vectorized(0, lanes) as lane:
                term = self.levels.data[place + lane].astype(dtype) * share.astype(dtype)
                T.buffer_store(totals, totals[lane] + term, [lane])
        channel = T.Bind(start % int(maps[0].shape[0])) if maps else 0

        def real(lane: Any) -> Any:
            total = totals[lane].astype("float32")
            mapped = total * maps[0][channel + lane] + maps[1][channel + lane] * self.covered[own] if maps else total
            return mapped * self.spread[own]

        return real

    def block(self, first: Any, result: Any) -> None:
        plan = self.plan
        self.fetch(first)
        self.find_factors()
        for scale, earlier in self._scales:
            with T.serial(earlier, earlier + scale.points) as point, T.vectorized(0, self.size) as lane:
                self.find_corners(scale, point, lane)
        with T.serial(0, self.size) as own, T.serial(0, plan.channels // plan.lanes) as part:
            real = self.add_up(own, T.Bind(plan.starts.place([first + own]) + part * plan.lanes))
            with T.vectorized(0, plan.lanes) as lane:
                T.buffer_store(result, real(lane), [first + own, part * plan.lanes + lane])


def weighted_samples(levels: Levels, tensors: Sequence[Any], plan: Sampling) -> Any:
    def body(inputs: list[Any], outputs: list[Any]) -> Any:
        with IRBuilder() as builder, T.serial(0, 1):
            data, *others = map(_flat, inputs)
            kernel = _Kernel(plan, Levels(data, levels.step, others[: len(levels.maps)]), others[len(levels.maps) :])
            with T.serial(0, -(-plan.sums // kernel.size)) as index:
                kernel.block(T.Bind(te.min(index * kernel.size, plan.sums - kernel.size)), outputs[0])  # may overlap
        return builder.get()

    shape = (plan.sums, plan.channels)
    result = tirx.decl_buffer(shape, "float32", "sums", layout=None)
    return te.extern([shape], [levels.data, *levels.maps, *tensors], body, "samples", "float32", out_buffers=[result])
