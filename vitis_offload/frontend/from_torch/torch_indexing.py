"""PyTorch's operators that pick, place and rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tvm import relax

from vitis_offload.frontend.from_torch.torch_node import Call, converts, known
from vitis_offload.frontend.lowering.expressions import (
    Refused,
    cast,
    constant,
    dims,
    dtype,
    emit,
    joined,
    like,
    rearranged,
    reshaped,
    sliced,
    taken,
)
from vitis_offload.frontend.lowering.indices import inside

_REDUCTIONS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _broadcast(x: Any, shape: Sequence[int]) -> Any:
    return x if dims(x) == tuple(shape) else emit(relax.op.broadcast_to(x, tuple(shape)))


def _flat(x: Any) -> Any:
    return reshaped(x, [math.prod(dims(x))])


@converts("view.default", "squeeze", "unsqueeze")
def _reshape(call: Call, x: Any, *_: Any) -> Any:
    return reshaped(x, call.shape)


@converts("slice.Tensor")
def _slice(call: Call, x: Any, axis: int, start: int | None, end: int | None, step: int) -> Any:
    return sliced(x, axis, slice(start, end, step))


@converts("flip")
def _flip(call: Call, x: Any, axes: Sequence[int]) -> Any:
    """As a gather: fused with a reshape, TVM's own flip reads the wrong memory."""
    for axis in axes:
        x = sliced(x, axis, slice(None, None, -1))
    return x


@converts("split_with_sizes")
def _split(call: Call, x: Any, sizes: Sequence[int], axis: int) -> Any:
    ends = np.cumsum(sizes).tolist()
    return [sliced(x, axis, slice(start, end)) for start, end in zip([0, *ends], ends)]


@converts("cat")
def _concat(call: Call, parts: Sequence[Any], axis: int) -> Any:
    return joined([cast(part, call.dtype) for part in parts], axis)


@converts("slice_scatter")
def _assign_slice(call: Call, x: Any, new: Any, axis: int, start: int | None, end: int | None, step: int) -> Any:
    size, new = dims(x)[axis], cast(new, call.dtype)
    replaced = range(size)[start:end:step]
    if step == 1:
        ends = slice(replaced.start), slice(replaced.start + len(replaced), None)
        return joined([sliced(x, axis, ends[0]), new, sliced(x, axis, ends[1])], axis)
    sources = np.arange(size)
    sources[replaced] = size + np.arange(len(replaced))
    return taken(joined([x, new], axis), sources, axis)


@converts("copy")
def _copy(call: Call, _: Any, new: Any, *__: Any) -> Any:
    return _broadcast(cast(new, call.dtype), call.shape)


@converts("as_strided", "unfold", "diagonal")
def _strided_view(call: Call, x: Any, *options: Any) -> Any:
    """PyTorch does the same to a tensor of positions that is laid out in memory as x is."""
    source, count = call.node.args[0].meta["val"], math.prod(dims(x))
    memory = torch.full((source.untyped_storage().nbytes() // source.element_size(),), -1)
    view = memory.as_strided(source.shape, source.stride(), source.storage_offset())
    view = view if call.op == "as_strided" else torch.empty(source.shape, dtype=torch.int64)
    positions = call.node.target(view.copy_(torch.arange(count).reshape(source.shape)), *options).numpy()
    if (positions < 0).any():
        raise Refused("it reads memory outside its input")
    return reshaped(x, call.shape) if np.array_equal(positions.ravel(), np.arange(count)) else rearranged(x, positions)


def _without_masks(indices: Sequence[Any]) -> list[Any]:
    plain = []
    for index in indices:
        if index is None or dtype(index) not in ("bool", "uint8"):
            plain.append(index)
        elif (mask := known(index)) is None:
            raise Refused("its mask depends on the data, and a bundle needs fixed shapes. Use torch.where")
        else:
            plain += map(constant, mask.nonzero())
    return plain


@converts("index.Tensor")
def _index(call: Call, x: Any, indices: Sequence[Any]) -> Any:
    """The indexed axes are merged into one: where they were if they are neighbours, and else in front."""
    given = {axis: index for axis, index in enumerate(_without_masks(indices)) if index is not None}
    shape, first = dims(x), min(given)
    if len(given) == 1:
        return emit(relax.op.take(x, given[first], first))
    others = [axis for axis in range(len(shape)) if axis not in given]
    if max(given) - first >= len(given):
        x, first = emit(relax.op.permute_dims(x, [*given, *others])), 0
    position = constant(0, "int64")
    for axis, index in given.items():
        before, along = known(position), known(index)
        if before is None or along is None:
            position = emit(position * constant(shape[axis], "int64") + inside(index, shape[axis]))
        else:
            position = constant(before * shape[axis] + np.arange(shape[axis])[along])
    sizes = [shape[axis] for axis in others]
    merged = reshaped(x, [*sizes[:first], math.prod(shape[axis] for axis in given), *sizes[first:]])
    return emit(relax.op.take(merged, position, first))


@converts("index_put")
def _assign(call: Call, x: Any, indices: Sequence[Any], new: Any, accumulate: bool) -> Any:
    new, given = cast(new, call.dtype), [index for index in indices if index is not None]
    if len(given) == 1 and dtype(given[0]) == "bool" and math.prod(dims(new)) == 1:
        leading = [index is None for index in indices].index(False)
        mask = reshaped(given[0], [*dims(given[0]), *[1] * (len(dims(x)) - leading - len(dims(given[0])))])
        return relax.op.where(mask, relax.op.add(x, reshaped(new, ())) if accumulate else reshaped(new, ()), x)
    places = _index(call, constant(np.arange(math.prod(dims(x))).reshape(dims(x))), indices)
    new = _broadcast(reshaped(new, dims(new)[max(0, len(dims(new)) - len(dims(places))) :]), dims(places))
    y = relax.op.scatter_elements(_flat(x), _flat(places), _flat(new), 0, "add" if accumulate else "update")
    return reshaped(emit(y), call.shape)


@converts("scatter", "scatter_add", "scatter_reduce")
def _scatter(call: Call, x: Any, axis: int, index: Any, new: Any, reduce: str = "", with_old: bool = True) -> Any:
    reduce = "add" if call.op == "scatter_add" else reduce
    if not with_old or (reduce and reduce not in _REDUCTIONS):
        raise Refused("it averages, or leaves out the old values")
    if not isinstance(new, relax.Expr):
        new = like(np.full(dims(index), new), x)
    for along, size in enumerate(dims(index)):
        new = sliced(new, along, slice(size))
    return relax.op.scatter_elements(x, index, new, axis % len(dims(x)), _REDUCTIONS.get(reduce, "update"))
