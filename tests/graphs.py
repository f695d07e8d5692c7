"""Small source graphs and layer graphs, made by hand."""

import numpy as np
import torch
from support import noise

from vitis_offload.graph.layer import LayerGraph, ancestors
from vitis_offload.graph.source import Node, SourceGraph
from vitis_offload.ops import Conv, Input


def value(shape=(1, 4, 6, 6)):
    return Node("input", [], shape)


def op(name, *args, **attrs):
    """Numbers and arrays become constants. The result has the shape of the first operand that is a node."""
    nodes = [arg if isinstance(arg, Node) else Node.constant(np.asarray(arg, np.float32)) for arg in args]
    return Node(name, nodes, next(arg.shape for arg in args if isinstance(arg, Node)), attrs=attrs)


def source_of(*outputs):
    return SourceGraph([n for n in ancestors(outputs, lambda n: n.args) if n.op == "input"], list(outputs))


def ops_of(source):
    return [node.op for node in source.nodes() if node.args]


def conv(x, filters, size=(1, 1), pad=(0, 0), groups=1, stride=(1, 1), **fields):
    dilation = fields.get("dilation", (1, 1))
    sides = [(n + 2 * p - (k - 1) * d - 1) // s + 1 for n, p, k, d, s in zip(x.shape, pad, size, dilation, stride)]
    weights = noise((filters, *size, x.shape[2] // groups), filters)
    return Conv(
        inputs=[x],
        shape=(*sides, filters),
        weights=weights / weights[0].size ** 0.5,
        bias=noise(filters, 1),
        pad=pad,
        groups=groups,
        stride=stride,
        **fields,
    )


def graph_of(*outputs):
    return LayerGraph([x for x in ancestors(outputs, lambda x: x.inputs) if isinstance(x, Input)], outputs)


def kinds_of(graph):
    return [layer.kind for layer in graph.layers if layer.inputs]


def assert_same_function(before, after):
    inputs = [torch.tensor(noise((2, *x.shape), 5)).permute(0, 3, 1, 2) for x in before.inputs]
    for wanted, got in zip(before.forward(*inputs), after.forward(*inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
