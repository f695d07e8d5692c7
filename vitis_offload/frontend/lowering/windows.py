"""Convolutions and pools, from the sizes that the original gives them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import relax

from vitis_offload.frontend.lowering.expressions import cast, constant, dims, emit, like, padded, reshaped, taken


@dataclass
class Geometry:
    """One entry for each spatial axis."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilation)]

    def taps(self, counts: Sequence[int]) -> list[np.ndarray]:
        """For each axis, where each tap of each window lies in the unpadded input."""
        return [
            np.arange(count)[:, None] * stride - before + np.arange(size) * dilation
            for count, size, stride, dilation, before in zip(
                counts, self.kernel, self.stride, self.dilation, self.before
            )
        ]


def with_bias(y: Any, bias: Any) -> Any:
    return y if bias is None else emit(relax.op.add(y, reshaped(bias, [1, *dims(bias), *[1] * (len(dims(y)) - 2)])))


def convolved(x: Any, weights: Any, geometry: Geometry, groups: int) -> Any:
    convolve = getattr(relax.op.nn, f"conv{len(geometry.kernel)}d")
    pads = [*geometry.before, *geometry.after]
    return emit(convolve(x, weights, list(geometry.stride), pads, list(geometry.dilation), groups))


def transposed(x: Any, weights: Any, geometry: Geometry, groups: int) -> Any:
    """The pads are cut from the whole result. A negative one, as output padding gives, adds zeros."""
    convolve = getattr(relax.op.nn, f"conv{len(geometry.kernel)}d_transpose")
    before = [min(max(cut, 0), span - 1) for cut, span in zip(geometry.before, geometry.spans)]
    after = [min(max(cut, 0), span - 1) for cut, span in zip(geometry.after, geometry.spans)]
    extra = [min(max(-cut, 0), stride - 1) for cut, stride in zip(geometry.after, geometry.stride)]
    y = emit(convolve(x, weights, list(geometry.stride), before + after, extra, list(geometry.dilation), groups))
    rest = zip(np.subtract(before, geometry.before), np.subtract(after, geometry.after) - extra)
    return padded(y, [(0, 0), (0, 0), *((int(near), int(far)) for near, far in rest)])


def _pooled(kind: str, x: Any, geometry: Geometry, counts: Sequence[int], with_pad: bool) -> Any:
    """Frameworks differ in when a window that hangs over the end counts, so the far pad is made to fit exactly."""
    after = [max(0, int(taps.max()) + 1 - size) for taps, size in zip(geometry.taps(counts), dims(x)[2:])]
    pool = getattr(relax.op.nn, f"{kind}_pool{len(counts)}d")
    window = map(list, (geometry.kernel, geometry.stride, [*geometry.before, *after], geometry.dilation))
    y = emit(pool(x, *window, False, with_pad))
    return padded(y, [(0, 0), (0, 0), *((0, count - size) for count, size in zip(counts, dims(y)[2:]))])


def max_pooled(x: Any, geometry: Geometry, counts: Sequence[int]) -> Any:
    return _pooled("max", x, geometry, counts, False)


def average_pooled(x: Any, geometry: Geometry, counts: Sequence[int], with_pad: bool, divisor: int = 0) -> Any:
    """Each window's sum over `divisor`, or else over its taps inside the input, or inside the padded input."""
    inside, counted = np.ones(()), np.ones(())
    for taps, size, before, after in zip(geometry.taps(counts), dims(x)[2:], geometry.before, geometry.after):
        inside = np.multiply.outer(inside, ((taps >= 0) & (taps < size)).sum(1))
        counted = np.multiply.outer(counted, ((taps >= -before) & (taps < size + after)).sum(1))
    divisors = np.array(divisor) if divisor else counted if with_pad else inside
    area = math.prod(geometry.kernel)
    if max(geometry.dilation) == 1 and (divisors == inside).all() and (inside != area).any():
        return _pooled("avg", x, geometry, counts, False)
    mean = _pooled("avg", x, geometry, counts, True)
    factors = area / np.maximum(divisors, 1)
    factors = factors.flat[0] if (factors == factors.flat[0]).all() else factors
    return mean if np.all(factors == 1) else emit(relax.op.multiply(mean, like(factors, x)))


def _tap_table(taps: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    """[window, tap] positions in the flattened map, with -1 for the padding. `taps` is as Geometry gives it."""
    table = np.zeros((1, 1), np.int64)
    for along, size in zip(taps, sizes):
        outer, inner = table[:, None, :, None], along[:, None, :]
        table = np.where((outer >= 0) & (inner >= 0) & (inner < size), outer * size + inner, -1)
        table = table.reshape(len(outer) * len(along), -1)
    return table


def peak_positions(x: Any, taps: Sequence[np.ndarray]) -> Any:
    """Where in its flattened map each window's first largest value lies."""
    samples, channels, *sizes = dims(x)
    table = _tap_table(taps, sizes)
    table = np.where(table < 0, np.take_along_axis(table, (table >= 0).argmax(1)[:, None], 1), table)
    best = emit(relax.op.argmax(taken(reshaped(x, [samples, channels, math.prod(sizes)]), table, 2), 3))
    at = relax.op.add(cast(best, "int64"), constant(np.arange(len(table)) * table.shape[1]))
    return reshaped(emit(relax.op.take(constant(table.ravel()), at, 0)), [samples, channels, *map(len, taps)])


def folded(patches: Any, geometry: Geometry, sizes: Sequence[int]) -> Any:
    """Adds each patch's values back where they were cut from. Those from the padding go to a spare place."""
    rooms = np.add(sizes, geometry.before) + geometry.after - geometry.spans
    places = _tap_table(geometry.taps((rooms // geometry.stride + 1).tolist()), sizes).T.ravel() + 1
    maps = math.prod(dims(patches)) // len(places)
    zeros, indices = like(np.zeros((maps, math.prod(sizes) + 1)), patches), constant(np.tile(places, (maps, 1)))
    sums = emit(relax.op.scatter_elements(zeros, indices, reshaped(patches, (maps, len(places))), 1, "add"))
    return reshaped(
        padded(sums, [(0, 0), (-1, 0)]), [*dims(patches)[:-2], maps // math.prod(dims(patches)[:-2]), *sizes]
    )
