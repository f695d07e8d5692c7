"""Top-k as a kernel of our own. TVM's calls into a library that neither a board nor the C API has."""

from __future__ import annotations

import math
from typing import Any

from tvm import te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T


def _top(x: Any, count: int, axis: int, largest: bool) -> Any:
    """A value that beats the last of the best so far is put among them. Of equal ones, the first stays first."""
    shape = [int(size) for size in x.shape]
    length, inner = shape[axis], math.prod(shape[axis + 1 :])

    def body(inputs: list[Any], outputs: list[Any]) -> Any:
        data, values, places = map(T.buffer_proxy, (*inputs, *outputs))
        with IRBuilder() as builder, T.serial(0, math.prod(shape) // length) as line, T.serial(0, length) as at:
            value = data[(line // inner * length + at) * inner + line % inner]

            def slot(rank: Any) -> Any:
                return (line // inner * count + rank) * inner + line % inner

            def beats(rank: Any) -> Any:
                held = values[slot(rank)]
                return tirx.any(at <= rank, value > held if largest else value < held)

            with T.If(beats(count - 1)), T.Then(), T.serial(0, count) as step:
                rank = count - 1 - step
                above = tirx.max(rank - 1, 0)
                with T.If(tirx.all(rank <= at, beats(rank))), T.Then(), T.If(tirx.all(rank > 0, beats(above))):
                    with T.Then():
                        values[slot(rank)] = values[slot(above)]
                        places[slot(rank)] = places[slot(above)]
                    with T.Else():
                        values[slot(rank)] = value
                        places[slot(rank)] = at.astype("int64")
        return builder.get()

    kept = [*shape[:axis], count, *shape[axis + 1 :]]
    buffers = [tirx.decl_buffer(kept, dtype, name, layout=None) for name, dtype in (("best", x.dtype), ("at", "int64"))]
    return te.extern([kept, kept], [x], body, dtype=[x.dtype, "int64"], out_buffers=buffers, name="topk")


def topk(builder: Any, call: Any) -> Any:
    """For values and int64 places both, as our importers ask."""
    axis = int(call.attrs.axis) % len(call.args[0].ty.shape.values)
    return builder.call_te(_top, call.args[0], int(call.attrs.k), axis, bool(call.attrs.largest))
