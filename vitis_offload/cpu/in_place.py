"""Kernels that take a few elements of a DPU output where they lie, and convert only those."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tvm import te, tirx, topi

from vitis_offload.cpu.selection import top
from vitis_offload.cpu.strides import Strides


class Levels(NamedTuple):
    """A subgraph's output, with channels last. A value is `level * step`, then `* gain + offset` for its channel."""

    data: Any
    step: float
    maps: Sequence[Any] = ()  # gains and offsets, or neither

    def real(self, level: Any, channel: Any) -> Any:
        held = level.astype("float32") * self.step
        return held * self.maps[0][channel] + self.maps[1][channel] if self.maps else held


class Lying:
    """To a kernel, a tensor of floats."""

    dtype = "float32"

    def __init__(self, levels: Levels, strides: Strides) -> None:
        self.levels, self.strides, self.shape = levels, strides, strides.shape

    def __getitem__(self, at: Sequence[Any]) -> Any:
        place, sizes = self.strides.place(at), [int(size) for size in self.levels.data.shape]
        there = tuple(place // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))
        return self.levels.real(self.levels.data[there], there[-1])


def _inside(index: Any, size: int) -> Any:
    """A negative index counts from the end, and one past the end takes the nearest element, as on import."""
    index = index.astype("int64")
    return te.min(te.max(tirx.Select(index < 0, index + size, index), 0), size - 1)


def _take(x: Lying, indices: Any, *, shape: Sequence[int], axis: int, **_: Any) -> Any:
    axis, rank = axis % len(x.shape), len(indices.shape)

    def element(*at: Any) -> Any:
        return x[(*at[:axis], _inside(indices[at[axis : axis + rank]], x.shape[axis]), *at[axis + rank :])]

    return te.compute(shape, element, name="take")


def _gather_elements(x: Lying, indices: Any, *, shape: Sequence[int], axis: int, **_: Any) -> Any:
    axis %= len(x.shape)
    return te.compute(
        shape, lambda *at: x[(*at[:axis], _inside(indices[at], x.shape[axis]), *at[axis + 1 :])], name="gather"
    )


def _gather_nd(x: Lying, indices: Any, *, shape: Sequence[int], batch_dims: int, **_: Any) -> Any:
    rank, count = len(indices.shape) - 1, int(indices.shape[-1])

    def element(*at: Any) -> Any:
        picked = (_inside(indices[(*at[:rank], axis)], x.shape[batch_dims + axis]) for axis in range(count))
        return x[(*at[:batch_dims], *picked, *at[rank:])]

    return te.compute(shape, element, name="gather")


def _grid_sample(x: Lying, grid: Any, **attrs: Any) -> Any:
    return topi.image.grid_sample(
        x, grid, *(attrs[key] for key in ("method", "layout", "padding_mode", "align_corners"))
    )


def _top_k(x: Lying, *, k: int, axis: int, largest: bool, **_: Any) -> Any:
    def viewed(data: Any, *maps: Any) -> Lying:
        return Lying(Levels(data, x.levels.step, maps), x.strides)

    return top([x.levels.data, *x.levels.maps], viewed, k, axis, largest)


# Each takes its first operand as it lies, then its others, its result's shape and its attributes.
READERS: Mapping[str, Callable[..., Any]] = {
    "take": _take,
    "gather_elements": _gather_elements,
    "gather_nd": _gather_nd,
    "image.grid_sample": _grid_sample,
    "topk": _top_k,
}
