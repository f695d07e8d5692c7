"""Relax expressions that both importers need. All shapes are fixed, so index arithmetic is done here, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax

Pads = Sequence[tuple[int, int]]  # before and after, for each axis


class Refused(Exception):
    """Why a node cannot be imported. The importer adds which node it is."""


def main_module(params: Sequence[Any], outputs: Callable[[], list[Any]]) -> Any:
    """A module of one function. `outputs` emits its body."""
    builder = relax.BlockBuilder()
    with builder.function("main", list(params)):
        try:
            builder.emit_func_output(outputs())
        except Exception:
            builder._end_block()  # or TVM prints a warning of its own after our message
            raise
    return builder.get()


def emit(expression: Any) -> Any:
    """Binds the expression in the function that is being built, which gives it a type."""
    return relax.BlockBuilder.current().emit(expression) if isinstance(expression, relax.Call) else expression


def items(both: Any) -> list[Any]:
    """The fields of an expression that gives a tuple."""
    builder = relax.BlockBuilder.current()
    both = builder.normalize(emit(both))
    if isinstance(both, relax.Tuple):
        return [builder.emit(field) for field in both.fields]
    return [builder.emit(relax.TupleGetItem(both, index)) for index in range(len(both.ty.fields))]


def dims(x: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in x.ty.shape.values)


def dtype(x: Any) -> str:
    return str(x.ty.dtype)


def constant(value: Any, kind: str | None = None) -> Any:
    array = np.array(value, kind, order="C")
    return relax.const(array, str(array.dtype))


def like(value: Any, x: Any) -> Any:
    return constant(value, dtype(x))


def cast(x: Any, kind: str) -> Any:
    return x if dtype(x) == kind else emit(relax.op.astype(x, kind))


def reshaped(x: Any, shape: Sequence[int]) -> Any:
    return x if dims(x) == tuple(shape) else emit(relax.op.reshape(x, tuple(map(int, shape))))


def scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else emit(relax.op.multiply(x, like(factor, x)))


def taken(x: Any, positions: Any, axis: int) -> Any:
    return emit(relax.op.take(x, constant(positions, "int64"), axis))


def sliced(x: Any, axis: int, cut: slice) -> Any:
    """As Python slices."""
    size = dims(x)[axis]
    kept = range(size)[cut]
    if kept == range(size):
        return x
    if kept.step < 0 and kept:
        return taken(x, list(kept), axis)
    start, stop = (kept[0], kept[-1] + 1) if kept else (0, 0)
    return emit(relax.op.strided_slice(x, [axis % len(dims(x))], [start], [stop], [min(abs(kept.step), size or 1)]))


def padded(x: Any, pads: Pads, mode: str = "constant", value: Any = 0) -> Any:
    """`mode` is one of NumPy's. A negative pad crops."""
    pads = list(pads)
    for axis, (before, after) in enumerate(pads):
        size = dims(x)[axis]
        x = sliced(x, axis, slice(max(-before, 0), max(size + min(after, 0), 0)))
        # A crop that is wider than the tensor goes on into the pad on the other side.
        pads[axis] = max(int(before + min(size + after, 0)), 0), max(int(after + min(size + before, 0)), 0)
    if not np.any(pads):
        return x
    if mode == "constant" and dtype(x) == "float32" and 0 not in dims(x):
        return emit(relax.op.nn.pad(x, [width for pair in pads for width in pair], "constant", float(value)))
    for axis, pair in enumerate(pads):
        if any(pair) and mode == "constant":
            ends = [like(np.full((*dims(x)[:axis], width, *dims(x)[axis + 1 :]), value), x) for width in pair]
            x = joined([ends[0], x, ends[1]], axis)
        elif any(pair):
            x = taken(x, np.pad(np.arange(dims(x)[axis]), pair, mode), axis)  # type: ignore[call-overload]
    return x


def joined(parts: Sequence[Any], axis: int) -> Any:
    parts = [part for part in parts if 0 not in dims(part)] or parts[:1]
    return parts[0] if len(parts) == 1 else emit(relax.op.concat(list(parts), axis))


def stacked(parts: Sequence[Any]) -> Any:
    """Along a new last axis."""
    return joined([reshaped(part, [*dims(part), 1]) for part in parts], len(dims(parts[0])))


def rearranged(x: Any, positions: np.ndarray) -> Any:
    """Each element of the result is the element of the flattened x at that position."""
    return taken(reshaped(x, [math.prod(dims(x))]), positions, 0)


def clipped(x: Any, low: Any, high: Any) -> Any:
    """Each bound is a number, a tensor or None. Where they cross, the upper one wins."""
    if dtype(x) == "float32" and not any(isinstance(bound, relax.Expr) for bound in (low, high)):
        high = math.inf if high is None else float(high)
        return emit(relax.op.clip(x, min(-math.inf if low is None else float(low), high), high))
    for bound, limit in ((low, relax.op.maximum), (high, relax.op.minimum)):
        if bound is not None:
            x = emit(limit(x, cast(bound, dtype(x)) if isinstance(bound, relax.Expr) else like(bound, x)))
    return x


def elu(x: Any, alpha: float, scale: float = 1, input_scale: float = 1) -> Any:
    """ELU, SELU and CELU."""
    bend = relax.op.subtract(relax.op.exp(scaled(clipped(x, None, 0), input_scale)), like(1, x))
    return scaled(emit(relax.op.add(relax.op.nn.relu(x), scaled(emit(bend), alpha))), scale)


def standardized(x: Any, axes: Sequence[int], epsilon: float) -> tuple[Any, Any, Any]:
    """x with mean 0 and variance 1 over these axes; the mean; one over the deviation."""
    mean = emit(relax.op.mean(x, list(axes), keepdims=True))
    inverse = emit(relax.op.rsqrt(relax.op.add(relax.op.variance(x, list(axes), keepdims=True), like(epsilon, x))))
    return emit(relax.op.multiply(relax.op.subtract(x, mean), inverse)), mean, inverse
