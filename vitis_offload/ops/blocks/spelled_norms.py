"""Finds a norm that a model or an exporter has written as means, squares and roots."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from vitis_offload.graph.source import Node
from vitis_offload.ops.base.patterns import Context, Placed
from vitis_offload.ops.blocks.normalising import normalised

_NEGLIGIBLE = 1.001e-6  # a guard on a length this small matters only where float32's own rounding does


class _Spread(NamedTuple):
    """gain * mean square of `x` over some axes + epsilon."""

    x: Node
    axes: frozenset[int]
    about_mean: bool = False
    gain: float = 1.0
    epsilon: float = 0.0


def _plain(node: Node) -> Node:
    """Without the steps that put back or repeat the axes of a reduction. The shapes are checked at the end."""
    while node.op in ("broadcast_to", "reshape", "expand_dims") and node.move:
        if node.op != "broadcast_to" and [n for n in node.shape if n > 1] != [n for n in node.args[0].shape if n > 1]:
            break
        node = node.args[0]
    return node


def reduced_axes(reduction: Node) -> frozenset[int]:
    shape, axes = reduction.args[0].shape, reduction.attrs["axis"]
    return frozenset(axis % len(shape) for axis in axes or range(len(shape)) if shape[axis] > 1)


def _lines_up(statistic: Node, x: Node, axes: frozenset[int]) -> bool:
    """Whether it broadcasts back along the axes that were reduced."""
    while statistic.op == "broadcast_to":
        statistic = statistic.args[0]
    shape = (1,) * (len(x.shape) - len(statistic.shape)) + statistic.shape
    return shape == tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def reduced_along(statistic: Node, op: str, x: Node) -> frozenset[int]:
    """If it is that reduction of `x`, and broadcasts back over it: the axes. Otherwise none."""
    reduction = _plain(statistic)
    found = reduction.op == op and reduction.args[0] is x and _lines_up(statistic, x, reduced_axes(reduction))
    return reduced_axes(reduction) if found else frozenset()


def _centred(node: Node) -> tuple[Node, frozenset[int]] | None:
    """If it is x - mean(x): x, and the axes."""
    axes = reduced_along(node.args[1], "mean", node.args[0]) if node.op == "subtract" else None
    return (node.args[0], axes) if axes else None


def base_of_square(node: Node) -> Node | None:
    if node.op == "square" or (node.op == "multiply" and node.args[0] is node.args[1]):
        return node.args[0]
    return node.args[0] if node.op == "power" and node.args[1].is_scalar(2) else None


def _number(node: Node) -> tuple[Node, float] | None:
    """Its computed operand, if the other is one number that is not negative."""
    for x, other in (node.args, node.args[::-1]) if len(node.args) == 2 else ():
        if other.value is not None and other.value.size == 1 and other.value.item() >= 0:
            return (x, float(other.value.item())) if node.op != "divide" or x is node.args[0] else None
    return None


def _guard(node: Node, most: float) -> tuple[Node, float] | None:
    """If it keeps a value from 0 by adding a tiny number, or by clamping at one: the value, and that number."""
    clamps = node.op == "clip" and node.attrs["max"] == math.inf
    found = (node.args[0], node.attrs["min"]) if clamps else _number(node) if node.op == "add" else None
    return found if found and 0 <= found[1] <= most else None


def _spread(node: Node) -> _Spread | None:
    node = _plain(node)
    if node.op == "clip" and (found := _guard(node, _NEGLIGIBLE**1.5)) and (inner := _spread(found[0])):
        return inner._replace(epsilon=inner.epsilon + found[1])
    if node.op in ("add", "multiply", "divide") and (found := _number(node)) and (inner := _spread(found[0])):
        if node.op == "add":
            return inner._replace(epsilon=inner.epsilon + found[1])
        factor = found[1] if node.op == "multiply" else 1 / found[1] if found[1] else 0
        return inner._replace(gain=inner.gain * factor, epsilon=inner.epsilon * factor) if factor else None
    if node.op == "variance":
        return _Spread(node.args[0], reduced_axes(node), about_mean=True)
    if node.op == "subtract" and (inner := _spread(node.args[0])) and (mean := base_of_square(_plain(node.args[1]))):
        mean = _plain(mean)
        same = mean.op == "mean" and inner == _Spread(mean.args[0], reduced_axes(mean))
        return inner._replace(about_mean=True) if same else None
    if node.op not in ("mean", "sum") or not (base := base_of_square(node.args[0])):
        return None
    axes, centred = reduced_axes(node), _centred(base)
    gain = 1.0 if node.op == "mean" else math.prod(base.shape[axis] for axis in axes)
    return _Spread(centred[0], axes, True, gain) if centred and centred[1] == axes else _Spread(base, axes, False, gain)


def _root(node: Node, inverse: bool) -> _Spread | None:
    """What it is the square root of, or one over that."""
    node = _plain(node)
    if node.op == ("rsqrt" if inverse else "sqrt") or (node.op == "power" and node.args[1].is_scalar(0.5 - inverse)):
        return _spread(node.args[0])
    if not inverse and (found := _guard(node, _NEGLIGIBLE)) and (inner := _root(found[0], False)):
        return inner._replace(epsilon=inner.epsilon + found[1] ** 2)
    return _root(node.args[1], False) if inverse and node.op == "divide" and node.args[0].is_scalar(1) else None


def _unless_zero(node: Node) -> Node:
    """The division in where(length == 0, 0, x / length), which is ONNX's LpNormalization. A norm gives 0 there too."""
    if node.op != "where":
        return node
    test, zero, quotient = node.args
    guards = quotient.op == "divide" and test.operand_of("equal", 0) is quotient.args[1] and zero.is_scalar(0)
    return quotient if guards else node


def spelled_norm(node: Node, context: Context) -> Placed | None:
    """If the node is the last multiplication or division of one."""
    last = _unless_zero(node)
    if last.op not in ("multiply", "divide") or node.dtype != "float32":
        return None
    for top, factor in (last.args, last.args[::-1])[: 1 + (last.op == "multiply")]:
        spread = _root(factor, last.op == "multiply")
        if spread is None or not spread.axes or top.shape != node.shape or not _lines_up(factor, top, spread.axes):
            continue
        same = _centred(top) == spread[:2] if spread.about_mean else top is spread.x
        if same and _plain(factor) in context.order:
            epsilon, gain = spread.epsilon / spread.gain, np.float32(spread.gain**-0.5)
            return normalised(node, spread.x, sorted(spread.axes), context, epsilon, spread.about_mean, float(gain))
    return None
