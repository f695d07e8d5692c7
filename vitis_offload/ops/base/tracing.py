"""Follows each element of a value back through rearrangements and constants, to see what an importer took apart."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.graph.source import Node
from vitis_offload.ops.base.patterns import Context


class Trace(NamedTuple):
    """The value is `gain * node.ravel()[index] + bias`."""

    node: Node
    index: np.ndarray  # type: ignore[assignment]
    gain: Any = 1.0  # a positive number; of logits, any but 0, or one for each matrix
    bias: np.ndarray | None = None

    @staticmethod
    def of(node: Node) -> Trace:
        return Trace(node, positions(node))

    def _at(self, constant: np.ndarray) -> np.ndarray:
        return np.broadcast_to(constant, self.node.shape).ravel()[self.index]

    def _with_bias(self, x: Node, more: np.ndarray) -> Trace:
        return self._replace(node=x, bias=more if self.bias is None else self.bias + more)

    def _step(self, biases: bool) -> Trace | None:
        node = self.node
        if node.move:
            return self._replace(node=node.args[0], index=np.ravel(node.move(positions(node.args[0])))[self.index])
        if softmax := _guarded_softmax(node):
            return self._replace(node=softmax)
        computed = [arg for arg in node.args if arg.value is None]
        constants = [arg.value for arg in node.args if arg.value is not None]
        if len(computed) != 1 or computed[0].shape != node.shape or not constants:
            return None
        (x,), value = computed, constants[-1]
        if node.op == "multiply" or (node.op == "divide" and x is node.args[0]):
            number = float(value.ravel()[0])
            if (value == number).all() and 0 < number < math.inf:
                return self._replace(node=x, gain=self.gain * (number if node.op == "multiply" else 1 / number))
            if biases and self.index.ndim > 1 and np.isfinite(value).all() and value.all():
                factors = self._at(value)
                if (factors == (each := factors[..., :1, :1].astype(np.float64))).all():
                    return self._replace(node=x, gain=self.gain * (each if node.op == "multiply" else 1 / each))
        elif biases and (node.op == "add" or (node.op == "subtract" and x is node.args[0])):
            return self._with_bias(x, self._at(value) * np.float32(self.gain if node.op == "add" else -self.gain))
        elif biases and node.op == "where" and x is not node.args[0] and np.max(np.unique(value) * self.gain) <= -1e3:
            masked = self._at(constants[0]) ^ (x is node.args[1])
            return self._with_bias(x, np.where(masked, np.float32(-np.inf), np.float32(0)))
        return None

    def back(self, context: Context, biases: bool = False) -> Trace:
        """As far as it goes, but through nothing that must stay on the CPU."""
        trace = self
        while trace.node in context.order and (earlier := trace._step(biases)):
            trace = earlier
        return trace


def positions(node: Node) -> np.ndarray:
    return np.arange(math.prod(node.shape), dtype=np.int32).reshape(node.shape)


def _guarded_softmax(node: Node) -> Node | None:
    """PyTorch's attention puts zeros where a whole row of logits is minus infinity. A caller must rule that out."""
    if node.op != "where" or node.args[2].op != "nn.softmax":
        return None
    test, _, softmax = node.args
    while test.op in ("logical_not", "astype", "max", "reshape", "broadcast_to"):
        test = test.args[0]
    empty = test.op == "equal" and test.args[0] is softmax.args[0] and test.args[1].is_scalar(-math.inf)
    return softmax if (test.op == "isnan" and test.args[0] is softmax) or empty else None
