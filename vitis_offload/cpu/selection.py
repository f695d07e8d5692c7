"""Top-k as a kernel of our own. TVM's calls into a library that neither a board nor the C API has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tvm import te, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.ir_builder import tirx as T


class _Entry(NamedTuple):
    value: Any
    place: Any


class _Heap:
    """The best so far, in one line of the results, with the worst of them first."""

    def __init__(self, outputs: Sequence[Any], slot: Callable[[Any], Any], largest: bool) -> None:
        self._values, self._places = map(T.buffer_proxy, outputs)
        self._slot, self._largest = slot, largest

    def __getitem__(self, rank: Any) -> _Entry:
        return _Entry(self._values[self._slot(rank)], self._places[self._slot(rank)])

    def __setitem__(self, rank: Any, entry: _Entry) -> None:
        self._values[self._slot(rank)], self._places[self._slot(rank)] = entry

    def beats(self, value: Any, other: Any) -> Any:
        """As in PyTorch, a NaN is the largest."""
        high, low = (value, other) if self._largest else (other, value)
        return tirx.all(tirx.Not(high <= low), tirx.Not(tirx.isnan(low))) if "float" in str(value.ty) else high > low

    def _is_worse(self, entry: _Entry, other: _Entry) -> Any:
        """Of equal ones, the first is the better."""
        is_later = entry.place > other.place
        return tirx.Select(
            is_later, tirx.Not(self.beats(entry.value, other.value)), self.beats(other.value, entry.value)
        )

    def sink(self, entry: _Entry, start: Any, size: Any) -> None:
        hole, child = (T.alloc_buffer((1,), "int32") for _ in range(2))
        T.buffer_store(hole, start, [0])
        T.buffer_store(child, 2 * start + 1, [0])
        with T.While(child[0] < size):
            right = tirx.min(child[0] + 1, size - 1)
            worse = T.Bind(tirx.Select(self._is_worse(self[right], self[child[0]]), right, child[0]))
            with T.If(self._is_worse(self[worse], entry)):
                with T.Then():
                    self[hole[0]] = self[worse]
                    T.buffer_store(hole, worse, [0])
                    T.buffer_store(child, 2 * worse + 1, [0])
                with T.Else():
                    T.buffer_store(child, size, [0])
        self[hole[0]] = entry


def top(tensors: Sequence[Any], viewed: Callable[..., Any], count: int, axis: int, largest: bool) -> Any:
    """Of what `viewed` makes of the tensors: the best values in order, and their places."""
    shape, dtype = [int(size) for size in viewed(*tensors).shape], viewed(*tensors).dtype
    axis %= len(shape)
    length, inner = shape[axis], math.prod(shape[axis + 1 :])

    def body(inputs: list[Any], outputs: list[Any]) -> Any:
        x = viewed(*inputs)
        with IRBuilder() as builder, T.serial(0, math.prod(shape) // length) as line:
            heap = _Heap(outputs, lambda rank: (line // inner * count + rank) * inner + line % inner, largest)
            others = shape[:axis] + shape[axis + 1 :]
            at = [line // math.prod(others[index + 1 :]) % size for index, size in enumerate(others)]

            def entry(place: Any) -> _Entry:
                return _Entry(T.Bind(x[(*at[:axis], place, *at[axis:])]), place.astype("int64"))

            with T.serial(0, count) as step:
                heap.sink(entry(count - 1 - step), count - 1 - step, count)
            with T.serial(count, length) as place:
                new = entry(place)
                with T.If(heap.beats(new.value, heap[0].value)), T.Then():
                    heap.sink(new, 0, count)
            with T.serial(1, count) as step:
                last = _Entry(*map(T.Bind, heap[count - step]))
                heap[count - step] = heap[0]
                heap.sink(last, 0, count - step)
        return builder.get()

    kept = [*shape[:axis], count, *shape[axis + 1 :]]
    buffers = [tirx.decl_buffer(kept, kind, name, layout=None) for name, kind in (("best", dtype), ("at", "int64"))]
    return te.extern([kept, kept], list(tensors), body, dtype=[dtype, "int64"], out_buffers=buffers, name="topk")


def topk(builder: Any, call: Any) -> Any:
    """For values and int64 places both, as our importers ask."""
    options = int(call.attrs.k), int(call.attrs.axis), bool(call.attrs.largest)
    return builder.call_te(lambda x: top([x], lambda x: x, *options), call.args[0], primfunc_name_hint="topk")
