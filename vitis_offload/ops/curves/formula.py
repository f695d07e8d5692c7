"""An elementwise function of one tensor, as plain data: however the model spelled it, step by step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.graph.source import Node
from vitis_offload.ops.base.libraries import relax, torch

# A step is (operator, *operands). An int is the value of that step, 0 being the input; anything else is a constant.
Formula = tuple[tuple[Any, ...], ...]
_MOST_STEPS = 40


class Operator(NamedTuple):
    in_torch: Callable[..., Any]
    in_relax: Callable[..., Any]
    attributes: tuple[str, ...] = ()  # numbers that follow its tensor operands


_SAME_NAME = (
    *("add", "subtract", "multiply", "divide", "negative", "abs", "sign", "square", "sqrt", "rsqrt", "exp", "log"),
    *("sigmoid", "tanh", "erf", "atan", "asinh", "maximum", "minimum", "where"),
    *("greater", "greater_equal", "less", "less_equal", "logical_and", "logical_or", "logical_not"),
)


def _named(in_torch: str, in_relax: str, *attributes: str, **options: str) -> Operator:
    return Operator(
        lambda *x: attrgetter(in_torch)(torch)(*x, **options), lambda *x: attrgetter(in_relax)(relax.op)(*x), attributes
    )


OPERATORS: dict[str, Operator] = {
    **{name: _named(name, name) for name in _SAME_NAME},
    **{
        f"nn.{name}": _named(f"nn.functional.{name}", f"nn.{name}")
        for name in ("relu", "relu6", "silu", "selu", "gelu")
    },
    "power": _named("pow", "power"),
    "clip": _named("clamp", "clip", "min", "max"),
    "nn.gelu_tanh": _named("nn.functional.gelu", "nn.gelu_tanh", approximate="tanh"),
    "nn.leakyrelu": _named("nn.functional.leaky_relu", "nn.leakyrelu", "alpha"),
    "nn.softplus": _named("nn.functional.softplus", "nn.softplus", "beta", "threshold"),
}


def _run(formula: Formula, x: Any, function: Callable[[Operator], Any], constant: Callable[[Any], Any]) -> Any:
    values = [x]
    for name, *operands in formula:
        operator = OPERATORS[name]
        count = len(operands) - len(operator.attributes)
        tensors = [values[operand] if isinstance(operand, int) else constant(operand) for operand in operands[:count]]
        values.append(function(operator)(*tensors, *operands[count:]))
    return values[-1]


def evaluate(formula: Formula, x: Any) -> Any:
    """On a torch tensor."""
    return _run(formula, x, lambda operator: operator.in_torch, x.new_tensor)


def tabulate(formula: Formula, x: np.ndarray) -> np.ndarray:
    return evaluate(formula, torch.tensor(x, dtype=torch.float64)).numpy()


def expression(formula: Formula, x: Any) -> Any:
    return _run(formula, x, lambda operator: operator.in_relax, relax.const)


def from_floor(formula: Formula, floor: float) -> Formula:
    """The same from `floor` up, and flat below."""
    later = ((name, *(x + 1 if isinstance(x, int) else x for x in operands)) for name, *operands in formula)
    return (("maximum", 0, float(floor)), *later)


class Chain(NamedTuple):
    """The nodes, in order, that make a value from `entry` alone."""

    entry: Node
    nodes: list[Node]

    def constant_axes(self) -> set[int]:
        """The axes along which its constants vary."""
        constants = [arg.shape for node in self.nodes for arg in node.args if arg.value is not None]
        rank = len(self.entry.shape)
        return {rank - len(dims) + axis for dims in constants for axis, size in enumerate(dims) if size > 1}

    def formula(self) -> Formula:
        """A constant that varies along an axis becomes a tuple."""
        position = {node: index for index, node in enumerate([self.entry, *self.nodes])}

        def operand(arg: Node) -> Any:
            if arg.value is None:
                return position[arg]
            numbers = tuple(arg.value.astype(float).ravel().tolist())
            return numbers if len(numbers) > 1 else numbers[0]

        return tuple(
            (node.op, *map(operand, node.args), *(float(node.attrs[key]) for key in OPERATORS[node.op].attributes))
            for node in self.nodes
        )


def _is_elementwise(node: Node) -> bool:
    """Whether each of its elements comes from that element of its computed operands, and from float constants."""
    if node.op not in OPERATORS or node.dtype not in ("float32", "bool"):
        return False
    computed = [arg for arg in node.args if arg.value is None]
    floats = all(arg.dtype == "float32" for arg in node.args if arg.value is not None)
    return floats and bool(computed) and all(arg.shape == node.shape for arg in computed)


def chains_to(node: Node, order: Mapping[Node, int]) -> Iterator[Chain]:
    """Each way to see the node as a function of one earlier value, shortest first.

    `order` ranks the nodes that a chain may pass through, as the graph does.
    """
    nodes: list[Node] = []
    needed = {node}
    while len(nodes) < _MOST_STEPS:
        latest = max(needed, key=lambda value: order.get(value, -1))
        if latest not in order or not _is_elementwise(latest):
            return
        nodes = [latest, *nodes]
        needed = needed - {latest} | {arg for arg in latest.args if arg.value is None}
        if len(needed) == 1 and (entry := next(iter(needed))).dtype == "float32":
            yield Chain(entry, nodes)
