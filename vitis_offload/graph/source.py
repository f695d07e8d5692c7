"""The imported Relax function as a graph of plain objects, which is quick to match and to rewrite."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.graph.layer import ancestors

DECODING = "decode()"  # the origin of what a FILE.py's own decoding adds to its model


class Work(NamedTuple):
    """What a loop of our own does, which its shapes do not tell. Its node has it as the attribute "work"."""

    streamed: int  # floats
    multiplications: int
    transcendentals: int = 0  # from the C library, one at a time


@dataclass(eq=False, repr=False)
class Node:
    """One value. `build` makes its Relax expression from those of `args`."""

    op: str  # a Relax operator without "relax.", "input", "constant", or one that a rewrite recognised
    args: list[Node]
    shape: tuple[int, ...]
    dtype: str = "float32"
    attrs: dict[str, Any] = field(default_factory=dict)
    build: Callable[..., Any] | None = None
    origin: str = ""  # the module path in the user's model
    value: np.ndarray | None = None  # of a constant
    # For an operator that only rearranges its first argument: the same rearrangement in NumPy.
    move: Callable[[np.ndarray], np.ndarray] | None = None
    given_fix: int | None = None  # at which a model that came quantized rounds this value

    def __repr__(self) -> str:
        return f"Node({self.op}, {self.shape}, {self.origin!r})"

    @staticmethod
    def constant(value: np.ndarray) -> Node:
        return Node("constant", [], value.shape, str(value.dtype), value=value)

    def is_scalar(self, number: float) -> bool:
        return self.value is not None and self.value.size == 1 and bool(np.isclose(self.value.item(), number, 1e-6, 0))

    def operand_of(self, op: str, number: float) -> Node | None:
        """If the node is `x op number`, then x."""
        if self.op != op:
            return None
        left, right = self.args
        found = left if right.is_scalar(number) else right if left.is_scalar(number) and op != "divide" else None
        return found if found and found.shape == self.shape else None


def is_heavy(node: Node) -> bool:
    return node.op.startswith("nn.conv") or node.op == "matmul"


def moved_values(node: Node) -> list[Node]:
    """The operands that a node only rearranges."""
    return node.args[:1] if node.move else node.args if node.op == "concat" else []


def upstream_of(nodes: Iterable[Node]) -> set[Node]:
    """Every value that one of these depends on."""
    return set(ancestors([arg for node in nodes for arg in node.args], lambda node: node.args))


@dataclass
class SourceGraph:
    inputs: list[Node]
    outputs: list[Node]
    rewrites: Counter[str] = field(default_factory=Counter)  # what was applied, and how often
    # By output: a mask of the values that a head puts through a sigmoid.
    logits: dict[int, np.ndarray] = field(default_factory=dict)

    def nodes(self) -> list[Node]:
        """Only what the outputs need, so unused heads vanish."""
        return ancestors([*self.inputs, *self.outputs], lambda node: node.args)

    def rewritten(self, rule: Callable[[Node], Node | None], description: str = "") -> SourceGraph:
        """A copy in which each node that `rule` has a replacement for is replaced."""
        changed = {node: node for node in self.inputs}
        rewrites = self.rewrites.copy()
        for node in self.nodes()[len(self.inputs) :]:
            args = [changed[arg] for arg in node.args]
            current = node if args == node.args else replace(node, args=args)
            replacement = rule(current)
            changed[node] = replacement or current
            if replacement and node.given_fix is not None:
                replacement.given_fix = node.given_fix
            if replacement and description:
                rewrites[description] += 1
        return SourceGraph(self.inputs, [changed[node] for node in self.outputs], rewrites, self.logits)
