"""ONNX's operators on any tensor, where TVM's converter is wrong, lacking, or makes a loop that no pattern can read."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from tvm import relax

from vitis_offload.frontend.from_onnx.onnx_node import Call, converts
from vitis_offload.frontend.lowering.expressions import (
    Refused,
    cast,
    clipped,
    constant,
    dims,
    dtype,
    elu,
    emit,
    items,
    joined,
    padded,
    reshaped,
    scaled,
    sliced,
)

_COMBINATIONS = {"Max": relax.op.maximum, "Min": relax.op.minimum, "Sum": relax.op.add, "Mean": relax.op.add}
_REDUCTIONS = {
    "ReduceSum": relax.op.sum,
    "ReduceMean": relax.op.mean,
    "ReduceMax": relax.op.max,
    "ReduceMin": relax.op.min,
    "ReduceProd": relax.op.prod,
}


@converts("Shape")
def _shape(call: Call) -> Any:
    return np.array(dims(call[0])[call.attrs.get("start", 0) : call.attrs.get("end")], np.int64)


@converts("Size")
def _size(call: Call) -> Any:
    return np.array(math.prod(dims(call[0])), np.int64)


@converts("Dropout")
def _dropout(call: Call) -> Any:
    if call.known(2, "training_mode", [False])[0] and call.known(1, "ratio", [0.5])[0]:
        raise Refused("it is in training mode, and so random. Export the model after calling eval()")
    return [call[0], np.ones(dims(call[0]), bool)] if call.outputs > 1 else call[0]


@converts("Clip")
def _clip(call: Call) -> Any:
    bounds = (call.given(index) for index in (1, 2))
    return clipped(call[0], *(bound.item() if isinstance(bound, np.ndarray) else bound for bound in bounds))


@converts("Elu")
def _elu(call: Call) -> Any:
    return elu(call[0], call.attrs.get("alpha", 1))


@converts("Selu")
def _selu(call: Call) -> Any:
    return elu(call[0], call.attrs.get("alpha", 1.6732632), call.attrs.get("gamma", 1.050701))


@converts("Celu")
def _celu(call: Call) -> Any:
    alpha = call.attrs.get("alpha", 1)
    return elu(call[0], alpha, input_scale=1 / alpha)


@converts("Swish")
def _swish(call: Call) -> Any:
    return relax.op.multiply(call[0], relax.op.sigmoid(scaled(call[0], call.attrs.get("alpha", 1))))


@converts(*_COMBINATIONS)
def _combination(call: Call) -> Any:
    total = emit(functools.reduce(_COMBINATIONS[call.op], call.tensors()))
    return scaled(total, 1 / len(call.inputs)) if call.op == "Mean" else total


@converts("Pow")
def _power(call: Call) -> Any:
    x, exponent = call[0], call.given(1)
    is_number = isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.ndim <= len(dims(x))
    if is_number and exponent.item() in (1, 2, 3):  # as box decoding and GELU have it; far quicker than pow
        return functools.reduce(relax.op.multiply, [x] * int(exponent.item()))
    kind = dtype(x) if dtype(x).startswith("float") else "float64"
    return cast(emit(relax.op.power(cast(x, kind), cast(call[1], kind))), dtype(x))


@converts(*_REDUCTIONS)
def _reduction(call: Call) -> Any:
    x, axes = call[0], call.known(1, "axes")
    if not dims(x) or (axes is None and call.attrs.get("noop_with_empty_axes")):
        return x
    numbers = cast(x, "uint8") if dtype(x) == "bool" else x
    return cast(emit(_REDUCTIONS[call.op](numbers, axes, bool(call.attrs.get("keepdims", 1)))), dtype(x))


@converts("ArgMax", "ArgMin")
def _extreme_position(call: Call) -> Any:
    x, axis, keep = call[0], call.attrs.get("axis", 0), bool(call.attrs.get("keepdims", 1))
    find = relax.op.argmax if call.op == "ArgMax" else relax.op.argmin
    if not call.attrs.get("select_last_index"):
        return find(x, axis, keep)
    from_the_end = find(sliced(x, axis, slice(None, None, -1)), axis, keep)
    return relax.op.subtract(constant(dims(x)[axis] - 1, "int64"), from_the_end)


@converts("TopK")
def _top_k(call: Call) -> Any:
    largest = bool(call.attrs.get("largest", 1))
    return items(relax.op.topk(call[0], call.known(1, "K")[0], call.attrs.get("axis", -1), "both", largest, "int64"))


@converts("Gather")
def _gather(call: Call) -> Any:
    return relax.op.take(call[0], call[1], call.attrs.get("axis", 0))


@converts("GatherElements")
def _gather_elements(call: Call) -> Any:
    return relax.op.gather_elements(call[0], call[1], call.attrs.get("axis", 0) % len(dims(call[0])))


@converts("GatherND")
def _gather_nd(call: Call) -> Any:
    return relax.op.gather_nd(call[0], call[1], call.attrs.get("batch_dims", 0))


@converts("ScatterND")
def _scatter_nd(call: Call) -> Any:
    reduction = call.attrs.get("reduction", "none")
    return relax.op.scatter_nd(*call.tensors(), "update" if reduction == "none" else reduction)


@converts("CenterCropPad")
def _centre(call: Call) -> Any:
    x, shape = call[0], dims(call[0])
    pads = [(0, 0)] * len(shape)
    for axis, size in zip(call.attrs.get("axes", range(len(shape))), call.known(1, "shape")):
        before = int((size - shape[axis]) / 2)
        pads[axis] = before, size - shape[axis] - before
    return padded(x, pads)


@converts("Slice")
def _slice(call: Call) -> Any:
    x, starts, ends = call[0], call.known(1, "starts", []), call.known(2, "ends", [])
    axes, steps = call.known(3, "axes", range(len(starts))), call.known(4, "steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps):
        x = sliced(x, axis, slice(max(start, -dims(x)[axis]), end, step))
    return x


@converts("Split")
def _split(call: Call) -> Any:
    x, axis = call[0], call.attrs.get("axis", 0)
    ends = np.cumsum(call.known(1, "split", [-(-dims(x)[axis] // call.outputs)] * call.outputs)).tolist()
    return [sliced(x, axis, slice(start, end)) for start, end in zip([0, *ends], ends)]


@converts("Concat")
def _concat(call: Call) -> Any:
    return joined(call.tensors(), call.attrs["axis"])


@converts("Pad")
def _pad(call: Call) -> Any:
    x, widths, rank = call[0], call.known(1, "pads"), len(dims(call[0]))
    axes = [axis % rank for axis in call.known(3, "axes", range(rank))]
    pads = dict(zip(axes, zip(widths, widths[len(axes) :])))
    value = call.known(2, "constant_value", [0])[0]
    return padded(x, [pads.get(axis, (0, 0)) for axis in range(rank)], call.attrs.get("mode", "constant"), value)


@converts("Tile")
def _tile(call: Call) -> Any:
    return relax.op.tile(call[0], call.known(1, "repeats"))


@converts("Expand")
def _expand(call: Call) -> Any:
    return relax.op.broadcast_to(call[0], np.broadcast_shapes(dims(call[0]), call.known(1, "shape", [])))


@converts("Reshape")
def _reshape(call: Call) -> Any:
    before, copy_zeros = dims(call[0]), not call.attrs.get("allowzero")
    shape = [before[axis] if copy_zeros and not size else size for axis, size in enumerate(call.known(1, "shape", []))]
    return reshaped(call[0], np.broadcast_to(0, before).reshape(shape).shape)


@converts("Squeeze")
def _squeeze(call: Call) -> Any:
    axes = call.known(1, "axes")
    return reshaped(call[0], np.broadcast_to(0, dims(call[0])).squeeze(axes and tuple(axes)).shape)


@converts("Unsqueeze")
def _unsqueeze(call: Call) -> Any:
    return reshaped(call[0], np.expand_dims(np.broadcast_to(0, dims(call[0])), call.known(1, "axes")).shape)
