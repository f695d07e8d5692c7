"""How an operator family claims Relax operators, and how it says no."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import Shape


class Unsupported(Exception):
    """The operator stays on the CPU, for this reason."""

    def __init__(self, reason: str, way_out: str) -> None:
        super().__init__(reason)
        self.reason, self.way_out = reason, way_out


class BetterOnCpu(Unsupported):
    """Whether a user need do anything about it depends on what it costs there."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, "Nothing is needed: it is cheap on the CPU, and exact.")


@dataclass(frozen=True)
class Limit:
    """One row of the limits table, which drives the check, its message and docs/reference/operators.md."""

    operator: str
    quantity: str
    bound: Callable[[Target], int]
    way_out: str

    def __post_init__(self) -> None:
        LIMITS.append(self)

    def check(self, value: int, target: Target) -> None:
        if value > self.bound(target):
            raise Unsupported(f"{self.quantity} {value} is over {self.bound(target)}", self.way_out)


USE_NATIVE = "Use --compiler native, which has no such limit."
LIMITS: list[Limit] = []


def require(condition: object, reason: str, way_out: str) -> None:
    if not condition:
        raise Unsupported(reason, way_out)


class Layout(NamedTuple):
    """A value is held as the feature map `value.transpose(order).reshape(shape)`."""

    order: tuple[int, ...]
    shape: Shape

    @staticmethod
    def channels_at(axis: int, dims: tuple[int, ...]) -> Layout:
        others = [index for index in range(len(dims)) if index != axis]
        sizes = [dims[index] for index in others] or [1]
        return Layout((*others, axis), (math.prod(sizes[:-1]), sizes[-1], dims[axis]))

    def broadcast(self, dims: tuple[int, ...], operand: tuple[int, ...]) -> Shape | None:
        """The map shape of an operand that broadcasts to `dims`, if each of its three axes is whole or of size 1."""
        padded = (1,) * (len(dims) - len(operand)) + operand
        axes = [axis for axis in self.order if dims[axis] > 1]
        sizes = []
        for whole in self.shape:
            covered = size = 1
            while covered < whole and axes:
                covered, size = covered * dims[axes[0]], size * padded[axes.pop(0)]
            if covered != whole or size not in (1, whole):
                return self.shape if padded == dims else None
            sizes.append(size)
        return sizes[0], sizes[1], sizes[2]


class Placed(NamedTuple):
    """A value on the DPU: `layer` with its axes in `order`, or in general the layer's elements at `index`."""

    layer: Layer
    order: tuple[int, ...] | None
    index: np.ndarray | None = None  # type: ignore[assignment]


class Context(Protocol):
    """What a pattern sees of the partitioner."""

    target: Target
    for_amd_compiler: bool
    order: dict[Node, int]  # the position of each node that is not barred from the DPU
    retouching: set[Node]  # the model's last steps on its photo, which are worth the DPU though no convolution follows

    def placed(self, node: Node) -> Placed | None:
        """How the DPU already holds a value, if it does."""

    def layout(self, *nodes: Node) -> Layout:
        """A layout for an elementwise operator on values of one shape: theirs if they have one, to
        avoid moving them.
        """

    def take(self, node: Node, layout: Layout) -> Layer:
        """A layer that holds the value in this layout."""

    def elements(self, node: Node, index: np.ndarray) -> tuple[Layer, np.ndarray]:
        """A layer that holds the value, and where in it these elements are. The last axis should be channels."""

    def settled(self, held: Placed) -> Placed:
        """The same, with an order in place of its index if there is one."""

    def users(self, node: Node) -> list[Node]: ...

    def block(self, node: Node) -> str:
        """A lasting name for the attention, norm or product at this node. Raises if it must stay on the CPU."""

    def note(self, rewrite: str) -> None:
        """Record an exact rewrite, for the report."""


Pattern = Callable[[Node, Context], Placed]
PATTERNS: dict[str, Pattern] = {}
RECOGNISERS: list[Callable[[Node], Node | None]] = []


def lowers(*ops: str) -> Callable[[Pattern], Pattern]:
    """Register a pattern. Its docstring is its row in docs/reference/operators.md."""

    def register(pattern: Pattern) -> Pattern:
        PATTERNS.update(dict.fromkeys(ops, pattern))
        return pattern

    return register


def recognises(rule: Callable[[Node], Node | None]) -> Callable[[Node], Node | None]:
    """Register a rule that puts an operator together again after an importer took it apart."""
    RECOGNISERS.append(rule)
    return rule


def image(node: Node, context: Context) -> tuple[Layer, tuple[int, ...]]:
    """A channels-first value as a feature map, with its frames one below the other, and the order of its axes there."""
    require(len(node.shape) in (3, 4, 5), f"rank {len(node.shape)} is not 3, 4 or 5", "Use operators of up to 3-D.")
    layout = Layout.channels_at(1, node.shape)
    return context.take(node, layout), layout.order


def map_shape(node: Node) -> Shape:
    return Layout.channels_at(1, node.shape).shape


def pair(values: tuple[int, ...], neutral: int) -> tuple[int, int]:
    """A 1-D operator is a 2-D one on a map of one row."""
    return (values[0], values[1]) if len(values) == 2 else (neutral, values[0])


def constant(node: Node, what: str) -> np.ndarray:
    if node.value is None:
        raise Unsupported(f"its {what} are computed at run time", f"The DPU needs constant {what}.")
    return node.value
