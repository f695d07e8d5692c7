"""What a value can never fall below, whatever the input. Above its floor, a root or a reciprocal is a plain curve."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from vitis_offload.graph.layer import ancestors
from vitis_offload.graph.source import Node, is_heavy
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import recognises
from vitis_offload.ops.curves.formula import OPERATORS

_NEVER_NEGATIVE = ("square", "abs", "nn.relu", "nn.relu6", "nn.softplus", "sigmoid", "hard_sigmoid", "exp")
_SUMS = ("sum", "mean", "max", "nn.avg_pool", "nn.max_pool", "nn.adaptive_avg_pool")  # how their names start
_MOST_STEPS = 12  # back from the value, which bounds the time
_TAME_DIVISOR = 0.05  # a smaller floor is only a guard against 0, and says nothing of the quotient's range


def _is_even_power(node: Node) -> bool:
    if node.op == "power":
        return node.args[1].value is not None and not (node.args[1].value % 2).any()
    return node.op == "multiply" and node.args[0] is node.args[1]


def _sums(node: Node) -> bool:
    return is_heavy(node) or (node.op.startswith(_SUMS) and node.op != "maximum")


def floor_of(node: Node, steps: int = _MOST_STEPS) -> float:
    """0 or more, or else minus infinity."""
    if node.value is not None:
        return least if node.value.size and (least := float(node.value.min())) >= 0 else -math.inf
    if node.op in _NEVER_NEGATIVE or _is_even_power(node):
        return 0.0
    if node.op == "clip" and node.attrs["min"] >= 0:
        return float(min(node.attrs["min"], node.attrs["max"]))
    if not node.args or not steps or (first := floor_of(node.args[0], steps - 1)) < 0:
        return -math.inf
    if node.move or node.op == "sqrt":
        return first if node.move else math.sqrt(first)
    if node.op == "power" and node.args[1].value is not None and node.args[1].value.size == 1:
        return first**exponent if 0 < (exponent := node.args[1].value.item()) <= 1 else 0.0
    if node.op == "nn.pad":
        return 0.0 if node.attrs["pad_value"] >= 0 else -math.inf
    if node.op in ("add", "multiply", "divide") or is_heavy(node):
        second = floor_of(node.args[1], steps - 1)
        return -math.inf if second < 0 else {"add": first + second, "multiply": first * second}.get(node.op, 0.0)
    return 0.0 if _sums(node) else -math.inf


@recognises
def _divisive_norm(node: Node) -> Node | None:
    """x / (floor + a sum of its neighbours) ** p, as in GDN and local response norms: x times a curve of the sum."""
    if node.op != "divide" or any(arg.value is not None or arg.shape != node.shape for arg in node.args):
        return None
    x, divisor = node.args
    if node.dtype != "float32" or divisor.move or floor_of(divisor) < _TAME_DIVISOR:
        return None
    steps = ancestors(
        [divisor], lambda step: step.args if step is not x and (step.move or step.op in OPERATORS) else []
    )
    if not any(_sums(step) and step is not x and math.prod(step.shape) == math.prod(x.shape) for step in steps):
        return None
    inverse = replace(node, args=[Node.constant(np.ones((), np.float32)), divisor], given_fix=None)
    return replace(node, op="multiply", args=[x, inverse], build=relax.op.multiply)
