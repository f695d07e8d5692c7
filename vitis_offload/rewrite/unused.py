"""Drops what a model computes only for training or for padded batches: idle masks, and stacks of which it keeps one."""

from __future__ import annotations

import math

import numpy as np
from tvm import relax

from vitis_offload.graph.source import Node, is_heavy


def _is_finite(node: Node) -> bool:
    """Unlike a quotient or a logarithm, whose mask may be there to hide what zero times it would not."""
    while node.move or (node.op == "add" and any(arg.value is not None for arg in node.args)):
        node = next(arg for arg in node.args if arg.value is None)
    return is_heavy(node) or node.op in ("batch_norm", "nn.layer_norm")


def constant_mask(node: Node) -> Node | None:
    """One that keeps everything goes, and one that clears becomes a product, which the DPU has."""
    if node.op != "where" or (mask := node.args[0].value) is None:
        return None
    _, first, second = node.args
    for x, fill, kept in ((first, second, mask != 0), (second, first, mask == 0)):
        if (x.shape, x.dtype) != (node.shape, node.dtype):
            continue
        if kept.all():
            return x
        if x.dtype == "float32" and fill.is_scalar(0) and _is_finite(x):
            factors = Node.constant(kept.astype(np.float32))
            return Node("multiply", [x, factors], node.shape, build=relax.op.multiply, origin=node.origin)
    return None


def reshaped(x: Node, shape: tuple[int, ...], origin: str) -> Node:
    if x.shape == shape:
        return x
    node = Node("reshape", [x], shape, x.dtype, origin=origin)
    node.build, node.move = lambda x: relax.op.reshape(x, shape), lambda x: x.reshape(shape)
    return node


def one_of_a_stack(node: Node) -> Node | None:
    """stack(layers)[-1] as that layer, so that the heads of the others need not run."""
    if not node.move or node.op != "take" or math.prod(node.args[1].shape) != 1:
        return None
    stack, size = node.args[0], math.prod(node.shape)
    while stack.op == "reshape":
        stack = stack.args[0]
    if stack.op != "concat" or all(math.prod(part.shape) != size for part in stack.args):
        return None
    places, axis = np.arange(math.prod(stack.shape), dtype=np.int32), stack.attrs["axis"]
    kept, ends = node.move(places.reshape(node.args[0].shape)), np.cumsum([x.shape[axis] for x in stack.args])
    for part, own in zip(stack.args, np.split(places.reshape(stack.shape), ends[:-1], axis)):
        if part.value is None and np.array_equal(own.ravel(), kept.ravel()):
            return reshaped(part, node.shape, node.origin)
    return None
