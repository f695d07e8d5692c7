"""Completes the QuantizeLinear and DequantizeLinear pairs that a converted TFLite file has apart, or only half of."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import TensorProto, helper

_MOVES = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


class _Roundings:
    def __init__(self, graph: Any) -> None:
        self._makers = {name: node for node in graph.node for name in node.output}
        constants = [(x.name, x) for x in graph.initializer]
        constants += [(x.output[0], x.attribute[0].t) for x in graph.node if x.op_type == "Constant"]
        self._single = {name for name, x in constants if set(x.dims) <= {1} and x.data_type == TensorProto.FLOAT}

    def is_single(self, scale: str) -> bool:
        return scale in self._single

    def behind(self, name: str) -> list[Any]:
        """The QuantizeLinear of one scale that a tensor comes from, and the moves after it; or nothing."""
        chain: list[Any] = []
        while (node := self._makers.get(name)) is not None and node.op_type in _MOVES:
            chain, name = [node, *chain], node.input[0]
        is_rounded = node is not None and node.op_type == "QuantizeLinear" and self.is_single(node.input[1])
        return [node, *chain] if is_rounded else []


def _moved_in_float(chain: list[Any], grid: list[str], result: str) -> list[Any]:
    """Nodes that make `result` by dequantizing before the moves."""
    names = [*(f"{result} (move {at})" for at in range(len(chain) - 1)), result]
    nodes = [helper.make_node("DequantizeLinear", [chain[0].output[0], *grid], names[:1], domain=chain[0].domain)]
    for move, source, made in zip(chain[1:], names, names[1:]):
        nodes.append(helper.make_node(move.op_type, [source, *move.input[1:]], [made]))
        nodes[-1].attribute.extend(move.attribute)
    return nodes


def _set_nodes(graph: Any, nodes: list[Any]) -> None:
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def join_pairs(proto: Any) -> bool:
    """Returns whether an output of rounded integers became float, as a task or a head needs it."""
    graph = proto.graph
    roundings, nodes = _Roundings(graph), list[Any]()
    rounded = [(y, chain) for y in graph.output if (chain := roundings.behind(y.name))]
    if not any(node.op_type == "DequantizeLinear" for node in graph.node):
        return False  # a float model that rounds its result means to
    for node in graph.node:
        chain = roundings.behind(node.input[0]) if node.op_type == "DequantizeLinear" else []
        is_apart = len(chain) > 1 and roundings.is_single(node.input[1])
        nodes += _moved_in_float(chain, list(node.input[1:]), node.output[0]) if is_apart else [node]
    renamed = {y.name: f"{y.name} (integers)" for y, _ in rounded}
    for names in (names for node in nodes for names in (node.input, node.output) if renamed):
        names[:] = [renamed.get(name, name) for name in names]
    for y, chain in rounded:
        nodes += _moved_in_float(chain, list(chain[0].input[1:]), y.name)
        y.type.tensor_type.elem_type = TensorProto.FLOAT
    if len(nodes) != len(graph.node):
        _set_nodes(graph, nodes)
        del graph.value_info[:]
    return bool(rounded)
