"""Operators that Relax lacks, as loops of our own. Each stays one node of the source graph, whatever its size."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax, te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T

from vitis_offload.frontend.lowering.expressions import dims, dtype, emit, items
from vitis_offload.graph.source import Work

_ATTRS = "offload.attrs"


def counting(count: int) -> Any:
    """A loop, whose variable is wide enough for any product of indices."""
    return T.serial(tirx.const(0, "int64"), tirx.const(count, "int64"))


def lanes(count: int) -> Any:
    """A loop that is done all at once, in vector registers."""
    return T.vectorized(tirx.const(0, "int64"), tirx.const(count, "int64"))


def scratch(*shape: int, scope: str = "global") -> Any:
    return T.buffer_proxy(T.alloc_buffer(shape, "float32", scope=scope, layout=None))


def looped(
    name: str,
    write: Callable[..., None],
    args: Sequence[Any],
    shapes: Sequence[Sequence[int]],
    work: Work,
    **attrs: int,
) -> list[Any]:
    """Float tensors of these shapes. `write` gets the arguments' buffers and then theirs, and emits the statements."""

    def body(inputs: list[Any], outputs: list[Any]) -> Any:
        with IRBuilder() as builder, T.seq_scope():
            write(*map(T.buffer_proxy, (*inputs, *outputs)))
        return builder.get()

    inputs = [te.placeholder(dims(x), dtype(x), f"input{index}") for index, x in enumerate(args)]
    buffers = [[tirx.decl_buffer(x.shape, x.dtype, x.op.name, layout=None) for x in inputs]]
    buffers += [[tirx.decl_buffer(shape, "float32", f"output{at}", layout=None) for at, shape in enumerate(shapes)]]
    made = te.extern([list(shape) for shape in shapes], inputs, body, name, "float32", *buffers)
    function = te.create_prim_func([*inputs, *(made if len(shapes) > 1 else [made])], index_dtype_override="int64")
    function = function.without_attr("global_symbol").with_attr(_ATTRS, json.dumps({"work": work, **attrs}))
    types = [relax.TensorType(list(shape), "float32") for shape in shapes]
    call = relax.call_tir(relax.BlockBuilder.current().add_func(function, name), list(args), types)
    return items(call) if len(shapes) > 1 else [emit(call)]


def attributes(function: Any) -> dict[str, Any]:
    """What `looped` was told. TVM's own functions have none."""
    if _ATTRS not in (function.attrs or {}):
        return {}
    attrs = json.loads(str(function.attrs[_ATTRS]))
    return {**attrs, "work": Work(*attrs["work"])}
