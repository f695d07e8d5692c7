"""Rough times for a Cortex-A53, to rank the CPU's operators. The constants are guesses, and were never measured."""

from __future__ import annotations

import math

from vitis_offload.graph.source import Node, is_heavy
from vitis_offload.partitioning.partitioner import Partition

_NS_PER_MULTIPLICATION = 0.7
_NS_PER_ELEMENT = 2.0
_NS_PER_TRANSCENDENTAL = 25.0
_CALL_MS = 0.065  # VART's software, for one subgraph
_TRANSCENDENTAL = ("sigmoid", "tanh", "exp", "log", "erf", "gelu", "softmax", "power", "sin", "cos", "softplus", "silu")
_FREE = ("reshape", "squeeze", "expand_dims", "flatten")


def multiplications(node: Node) -> int:
    if not is_heavy(node):
        return 0
    x, weights = node.args[:2]
    if node.op == "matmul":
        return math.prod(node.shape) * x.shape[-1]
    return math.prod(x.shape if "transpose" in node.op else node.shape) * math.prod(weights.shape[1:])


def cpu_milliseconds(node: Node) -> float:
    elements = 0 if node.op in _FREE else max(math.prod(value.shape) for value in (node, *node.args[:1]))
    slow = node.op.removeprefix("nn.").split("_")[0] in _TRANSCENDENTAL
    return (
        multiplications(node) * _NS_PER_MULTIPLICATION
        + elements * (_NS_PER_TRANSCENDENTAL if slow else _NS_PER_ELEMENT)
    ) / 1e6


def conversion_milliseconds(partition: Partition) -> float:
    """Quantizing, dequantizing and transposing at each subgraph's edge, and calling it."""
    ports = [layer for subgraph in partition.subgraphs for layer in subgraph.graph.inputs + subgraph.graph.outputs]
    return sum(math.prod(layer.shape) for layer in ports) * 1.5 * _NS_PER_ELEMENT / 1e6 + _CALL_MS * len(
        partition.subgraphs
    )
