"""Keeps every index inside its tensor.

PyTorch and ONNX count a negative index from the end. TVM's kernels use it as it is, and read or write other memory.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from tvm import relax

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.lowering.expressions import constant
from vitis_offload.graph.source import Node


def _extents(node: Node) -> dict[int, Any]:
    """For each argument that holds indices, the size of what they index; several, if its last axis is a coordinate."""
    if node.op in ("take", "gather_elements", "scatter_elements"):
        shape, axis = node.args[0].shape, node.attrs["axis"]
        return {1: np.prod(shape) if axis is None else shape[axis]}
    if node.op in ("gather_nd", "scatter_nd"):
        return {1: node.args[0].shape[node.attrs.get("batch_dims", 0) :][: node.args[1].shape[-1]]}
    if node.op in ("index_tensor", "index_put"):
        count = len(node.args) - (2 if node.op == "index_put" else 1)
        return dict(enumerate(node.args[0].shape[:count], 1))
    return {}


def inside(index: Any, extent: Any) -> Any:
    """An index past the end, which the original refuses, takes the nearest element."""
    index, size, zero = relax.op.astype(index, "int64"), constant(extent, "int64"), constant(0, "int64")
    forward = relax.op.where(relax.op.less(index, zero), relax.op.add(index, size), index)
    return relax.op.minimum(relax.op.maximum(forward, zero), constant(np.subtract(extent, 1), "int64"))


def bound_indices(node: Node) -> None:
    computed, build = {}, node.build
    for position, extent in _extents(node).items():
        index, size = node.args[position].value, np.asarray(extent, np.int64)
        if index is None:
            computed[position] = size
        elif ((index < -size) | (index >= size)).any():
            raise OffloadError(f"An index in {node.origin or 'the model'} lies outside a tensor of size {extent}.")
        else:
            node.args[position] = Node.constant(np.asarray(index % size))
    if computed and build:
        node.build = lambda *args: build(*(inside(x, computed[i]) if i in computed else x for i, x in enumerate(args)))
