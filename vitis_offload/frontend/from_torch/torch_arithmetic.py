"""PyTorch's elementwise operators and reductions, with its optional arguments and its promotion of types."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from tvm import relax

from vitis_offload.frontend.from_torch.torch_node import Call, converts, type_name
from vitis_offload.frontend.lowering.expressions import (
    cast,
    clipped,
    constant,
    dims,
    elu,
    emit,
    items,
    like,
    reshaped,
    scaled,
)

_BINARY = {
    "mul": relax.op.multiply,
    "maximum": relax.op.maximum,
    "minimum": relax.op.minimum,
    "remainder": relax.op.floor_mod,
    "atan2": relax.op.atan2,
}
_COMPARISONS = {
    "eq": relax.op.equal,
    "ne": relax.op.not_equal,
    "lt": relax.op.less,
    "le": relax.op.less_equal,
    "gt": relax.op.greater,
    "ge": relax.op.greater_equal,
}
_REDUCTIONS = {
    "sum": relax.op.sum,
    "mean": relax.op.mean,
    "prod": relax.op.prod,
    **dict.fromkeys(("amax", "max", "any"), relax.op.max),
    **dict.fromkeys(("amin", "min"), relax.op.min),
}


def _typed(kind: str, *operands: Any) -> list[Any]:
    return [cast(x, kind) if isinstance(x, relax.Expr) else constant(x, kind) for x in operands]


def _numeric(call: Call) -> str:
    """Relax does no arithmetic on truth values. The importer casts the result back."""
    return "uint8" if call.dtype == "bool" else call.dtype


@converts("add", "sub")
def _add(call: Call, x: Any, y: Any, alpha: float = 1) -> Any:
    x, y = _typed(_numeric(call), x, y)
    return (relax.op.add if call.op == "add" else relax.op.subtract)(x, scaled(y, alpha))


@converts(*_BINARY)
def _binary(call: Call, x: Any, y: Any) -> Any:
    return _BINARY[call.op](*_typed(_numeric(call), x, y))


@converts("div")
def _divide(call: Call, x: Any, y: Any, rounding: str | None = None) -> Any:
    quotient = (relax.op.floor_divide if rounding == "floor" else relax.op.divide)(*_typed(call.dtype, x, y))
    return relax.op.trunc(quotient) if rounding == "trunc" and call.result.is_floating_point() else quotient


@converts("pow")
def _power(call: Call, x: Any, exponent: Any) -> Any:
    if not isinstance(exponent, relax.Expr) and exponent in (1, 2, 3):  # far quicker than a call to pow
        return functools.reduce(relax.op.multiply, _typed(call.dtype, x) * int(exponent))
    return relax.op.power(*_typed(call.dtype if call.result.is_floating_point() else "float64", x, exponent))


@converts(*_COMPARISONS)
def _compare(call: Call, x: Any, y: Any) -> Any:
    operands = torch.fx.node.map_arg(call.node.args, lambda source: source.meta["val"])
    return _COMPARISONS[call.op](*_typed(type_name(torch.result_type(*operands)), x, y))


@converts("where.self")
def _where(call: Call, condition: Any, x: Any, y: Any) -> Any:
    return relax.op.where(cast(condition, "bool"), *_typed(call.dtype, x, y))


@converts("clamp", "hardtanh")
def _clamp(call: Call, x: Any, low: Any, high: Any) -> Any:
    return clipped(cast(x, call.dtype), low, high)


@converts("elu")
def _elu(call: Call, x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    return elu(x, alpha, scale, input_scale)


@converts("rrelu_with_noise_functional")
def _rrelu(call: Call, x: Any, _: Any, lower: float, upper: float, *__: Any) -> Any:
    return [relax.op.nn.leakyrelu(x, (lower + upper) / 2)]


@converts("exp2")
def _exp2(call: Call, x: Any) -> Any:
    return relax.op.exp(scaled(cast(x, call.dtype), math.log(2)))


@converts("hypot")
def _hypot(call: Call, x: Any, y: Any) -> Any:
    return relax.op.sqrt(relax.op.add(relax.op.multiply(x, x), relax.op.multiply(y, y)))


def _axes(x: Any, axes: Any) -> list[int]:
    """No axis at all means every axis."""
    rank = len(dims(x))
    return sorted(axis % rank for axis in ([axes] if isinstance(axes, int) else axes or range(rank)) if rank)


def _keeps_axes(call: Call, x: Any) -> bool:
    return len(call.shape) == len(dims(x))


@converts("sum", "mean", "prod", "amax", "amin", "any.dim", "any.dims", "any.default", "max.default", "min.default")
def _reduce(call: Call, x: Any, axes: Any = None, *_: Any) -> Any:
    x, axes = cast(cast(x, call.dtype), _numeric(call)), None if isinstance(axes, torch.dtype) else axes
    return _REDUCTIONS[call.op](x, _axes(x, axes), _keeps_axes(call, x)) if dims(x) else x


@converts("max.dim", "min.dim")
def _extreme_and_position(call: Call, x: Any, axis: int, keep: bool) -> Any:
    find, x = relax.op.argmax if call.op == "max" else relax.op.argmin, cast(x, _numeric(call))
    return [_REDUCTIONS[call.op](x, axis, keep), find(x, axis, keep)]


@converts("argmax", "argmin")
def _position(call: Call, x: Any, axis: int | None, keep: bool) -> Any:
    find = relax.op.argmax if call.op == "argmax" else relax.op.argmin
    if axis is None:
        return reshaped(emit(find(reshaped(x, [math.prod(dims(x))]), 0)), call.shape)
    return find(x, axis, keep)


@converts("var.correction")
def _variance(call: Call, x: Any, axes: Any, correction: float | None, keep: bool) -> Any:
    count = math.prod(dims(x)[axis] for axis in _axes(x, axes))
    freedom = count - (1 if correction is None else correction)
    return scaled(emit(relax.op.variance(x, _axes(x, axes), keep)), count / freedom if freedom > 0 else math.nan)


@converts("var_mean.correction")
def _variance_and_mean(call: Call, x: Any, axes: Any, correction: float | None, keep: bool) -> Any:
    return [_variance(call, x, axes, correction, keep), relax.op.mean(x, _axes(x, axes), keep)]


@converts("linalg_vector_norm")
def _norm(call: Call, x: Any, order: float, axes: Any, keep: bool, _: Any) -> Any:
    x, axes = cast(x, call.dtype), _axes(x, axes)
    if order == 2:
        return relax.op.sqrt(relax.op.sum(relax.op.multiply(x, x), axes, keep))
    if math.isinf(order):
        return (relax.op.max if order > 0 else relax.op.min)(relax.op.abs(x), axes, keep)
    if order == 0:
        return relax.op.sum(relax.op.astype(relax.op.not_equal(x, like(0, x)), call.dtype), axes, keep)
    return relax.op.power(relax.op.sum(relax.op.power(relax.op.abs(x), like(order, x)), axes, keep), like(1 / order, x))


@converts("_cdist_forward")
def _distances(call: Call, x: Any, y: Any, order: float, _: Any) -> Any:
    differences = emit(relax.op.subtract(relax.op.expand_dims(x, -2), relax.op.expand_dims(y, -3)))
    return _norm(call, differences, order, -1, False, None)


@converts("cumsum", "cumprod")
def _running(call: Call, x: Any, axis: int, _: Any) -> Any:
    return getattr(relax.op, call.op)(cast(x, call.dtype), axis)


@converts("topk")
def _top_k(call: Call, x: Any, count: int, axis: int, largest: bool, _: bool) -> Any:
    return items(relax.op.topk(x, count, axis, "both", largest, "int64"))


@converts("sort")
def _sort(call: Call, x: Any, *options: Any) -> Any:
    axis, descending = options[-2:]
    return _top_k(call, x, dims(x)[axis], axis, descending, True)
