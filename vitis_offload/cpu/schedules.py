"""Scheduled replacements for the TVM operators whose default loops are far too slow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, s_tir, te, tirx
from tvm.ir import Op

from vitis_offload.cpu import transcendental
from vitis_offload.cpu.selection import topk
from vitis_offload.graph.resampling import MODES, source_positions

# A tile of 6x16 floats takes 12 of AVX2's 16 registers, or 24 of NEON's 32.
_TILE_ROWS, _TILE_COLUMNS = 6, 16
_OPAQUE = 8  # TVM's op pattern for "fuse nothing into this"
SCHEDULED = "offload.scheduled"
AS_WRITTEN = {"op_pattern": _OPAQUE, SCHEDULED: True}


def _dims(x: Any) -> list[int]:
    return [int(size) for size in x.ty.shape.values]


def _unravel(index: Any, sizes: Sequence[int]) -> list[Any]:
    return [index // math.prod(sizes[axis + 1 :]) % size if size > 1 else 0 for axis, size in enumerate(sizes)]


def _ravel(indices: Sequence[Any], sizes: Sequence[int]) -> Any:
    return sum(index * math.prod(sizes[axis + 1 :]) for axis, index in enumerate(indices))


def scheduled_call(
    builder: Any, name: str, compute: Callable[..., Any], args: list[Any], schedule: Callable[[Any], None]
) -> Any:
    inputs = [te.placeholder(_dims(arg), str(arg.ty.dtype), f"input{index}") for index, arg in enumerate(args)]
    output = compute(*inputs)
    plan = s_tir.Schedule(te.create_prim_func([*inputs, output], index_dtype_override="int64"))
    schedule(plan)
    function = plan.mod["main"].without_attr("global_symbol").with_attr(AS_WRITTEN)
    result = relax.TensorType([int(size) for size in output.shape], str(output.dtype))
    return relax.call_tir(builder.add_func(function, name), args, result)


def _product(batch: int, rows: int, columns: int, terms: int, left: Callable, right: Callable) -> Callable[..., Any]:
    """A batch of matrix products, in register tiles. Returns a function from (batch, row, column) to the element."""
    height, panels = min(rows, _TILE_ROWS), -(-columns // _TILE_COLUMNS)
    panel = te.compute(
        (batch, panels, terms, _TILE_COLUMNS),
        lambda b, p, k, j: right(b, k, te.min(p * _TILE_COLUMNS + j, columns - 1)),
        name="panel",
    )
    k = te.reduce_axis((0, terms), "k")
    tiles = te.compute(
        (batch, panels, -(-rows // height), height, _TILE_COLUMNS),
        lambda b, p, t, i, j: te.sum(left(b, te.min(t * height + i, rows - 1), k) * panel[b, p, k, j], k),
        name="tiles",
    )
    return lambda b, row, column: tiles[b, column // _TILE_COLUMNS, row // height, row % height, column % _TILE_COLUMNS]


def _schedule_product(plan: Any) -> None:
    tiles = plan.get_sblock("tiles")
    _, panel, tile, row, column, term = plan.get_loops(tiles)
    plan.reorder(term, row, column)
    registers = plan.cache_write(tiles, 0, "local")
    plan.reverse_compute_at(registers, tile, preserve_unit_loops=True)
    plan.compute_at(plan.get_sblock("panel"), panel, preserve_unit_loops=True)
    for block in (tiles, registers):
        loops = plan.get_loops(block)
        plan.unroll(row if block is tiles else loops[-2])
        plan.vectorize(column if block is tiles else loops[-1])
    plan.decompose_reduction(tiles, term)


def _matmul(builder: Any, call: Any) -> Any:
    (*outer_a, rows, terms), (*outer_b, _, columns) = _dims(call.args[0]), _dims(call.args[1])
    outer = _dims(call)[:-2]

    def batched(x: Any, sizes: list[int]) -> Callable[..., Any]:
        def element(b: Any, row: Any, column: Any) -> Any:
            at = _unravel(b, outer)[len(outer) - len(sizes) :]
            return x[(*(index if size > 1 else 0 for index, size in zip(at, sizes)), row, column)]

        return element

    def compute(a: Any, b: Any) -> Any:
        result = _product(math.prod(outer), rows, columns, terms, batched(a, outer_a), batched(b, outer_b))
        return te.compute(_dims(call), lambda *at: result(_ravel(at[:-2], outer), at[-2], at[-1]), name="result")

    def row_by_row(a: Any, b: Any) -> Any:
        """With one row nothing is reused, so packing the right side would only cost."""
        k = te.reduce_axis((0, terms), "k")
        left, right = batched(a, outer_a), batched(b, outer_b)
        return te.compute(
            _dims(call),
            lambda *at: te.sum(left(_ravel(at[:-2], outer), 0, k) * right(_ravel(at[:-2], outer), k, at[-1]), k),
            name="result",
        )

    return scheduled_call(
        builder,
        "matmul",
        *((compute, list(call.args), _schedule_product) if rows > 1 else (row_by_row, list(call.args), _schedule_rows)),
    )


def _schedule_rows(plan: Any) -> None:
    """Put the last output axis inside the sum, where LLVM vectorises it."""
    block = plan.get_sblock("result")
    loops, rank = plan.get_loops(block), len(plan.get(block).writes[0].region)
    plan.reorder(*loops[rank:], loops[rank - 1])
    plan.decompose_reduction(block, loops[rank])


def _convolution(builder: Any, call: Any) -> Any:
    """Any rank, groups and dilation, transposed or not, as a product with the patches gathered panel by panel."""
    attrs, transposed = call.attrs, "transpose" in call.op.name
    (samples, channels, *sizes), (_, _, *kernel), (_, filters, *outputs) = map(_dims, (*call.args, call))
    groups, dilation, rank = int(attrs.groups), list(attrs.dilation), len(kernel)
    ones, pads = [1] * rank, list(attrs.padding)[:rank]
    strides, spread = (ones, list(attrs.strides)) if transposed else (list(attrs.strides), ones)
    pads = [(k - 1) * d - pad for k, d, pad in zip(kernel, dilation, pads)] if transposed else pads
    extents = [(o - 1) * s + (k - 1) * d + 1 for o, s, k, d in zip(outputs, strides, kernel, dilation)]
    width, count = channels // groups, filters // groups

    def compute(x: Any, weights: Any) -> Any:
        def pad(n: Any, c: Any, *at: Any) -> Any:
            inside = [
                (i >= p, i - p <= (size - 1) * u, (i - p) % u == 0) for i, p, size, u in zip(at, pads, sizes, spread)
            ]
            value = x[(n, c, *((i - p) // u for i, p, u in zip(at, pads, spread)))]
            return tirx.if_then_else(tirx.all(*(test for tests in inside for test in tests)), value, 0.0)

        padded = te.compute((samples, channels, *extents), pad, name="padded")

        def weight(group: Any, row: Any, channel: Any, *taps: Any) -> Any:
            if transposed:
                return weights[(group * width + channel, row, *(k - 1 - tap for k, tap in zip(kernel, taps)))]
            return weights[(group * count + row, channel, *taps)]

        def patch(n: Any, group: Any, at: Sequence[Any], channel: Any, *taps: Any) -> Any:
            return padded[
                (n, group * width + channel, *(i * s + tap * d for i, s, tap, d in zip(at, strides, taps, dilation)))
            ]

        if count == 1:
            axes = [te.reduce_axis((0, size), f"k{axis}") for axis, size in enumerate((width, *kernel))]
            return te.compute(
                _dims(call), lambda n, c, *at: te.sum(patch(n, c, at, *axes) * weight(c, 0, *axes), axes), name="result"
            )
        result = _product(
            samples * groups,
            count,
            math.prod(outputs),
            width * math.prod(kernel),
            lambda b, row, k: weight(b % groups, row, *_unravel(k, (width, *kernel))),
            lambda b, k, column: patch(
                b // groups, b % groups, _unravel(column, outputs), *_unravel(k, (width, *kernel))
            ),
        )
        return te.compute(
            _dims(call),
            lambda n, c, *at: result(n * groups + c // count, c % count, _ravel(at, outputs)),
            name="result",
        )

    return scheduled_call(
        builder, "conv", compute, list(call.args), _schedule_rows if count == 1 else _schedule_product
    )


def _position_tables(where: np.ndarray) -> list[Any]:
    tables = np.floor(where).astype("int32"), np.ceil(where).astype("int32"), (where % 1).astype("float32")
    return list(map(relax.const, tables))


def _between(x: Any, tables: Sequence[Any], axis: int, at: Sequence[Any], is_linear: bool) -> Any:
    below, above, share = (table[at[axis]] for table in tables)
    low, high = (x[(*at[:axis], index, *at[axis + 1 :])] for index in (below, above))
    return low + (high - low) * share if is_linear else low


def _resized_along(builder: Any, x: Any, axis: int, where: np.ndarray) -> Any:
    shape, is_linear = [len(where) if index == axis else size for index, size in enumerate(_dims(x))], (where % 1).any()

    def compute(x: Any, *tables: Any) -> Any:
        return te.compute(shape, lambda *at: _between(x, tables, axis, at, is_linear), name="result")

    return builder.emit(scheduled_call(builder, "resize", compute, [x, *_position_tables(where)], lambda plan: None))


def _resize(builder: Any, call: Any) -> Any:
    """Columns first, while there are few rows; then rows, whose inner loop is contiguous and vectorises."""
    attrs, x = call.attrs, call.args[0]
    for axis in (3, 2):
        conventions = attrs.method, attrs.coordinate_transformation_mode, attrs.rounding_method
        x = _resized_along(builder, x, axis, source_positions(_dims(x)[axis], _dims(call)[axis], *conventions))
    return x


def best_classes(x: Any, axis: int, places: tuple[np.ndarray, np.ndarray] | None) -> Any:
    """The first largest along an axis, as bytes. If the map is to be resized to these rows and columns first, each row
    is compared as it is made, so the large map never exists.
    """
    builder = relax.BlockBuilder.current()
    x = _resized_along(builder, x, 3, places[1]) if places else x
    rows, columns = (
        map(len, places) if places else (size for index, size in enumerate(_dims(x)) if index not in (0, axis))
    )
    first_largest = te.comm_reducer(
        lambda old, new: tuple(tirx.Select(new[1] > old[1], fresh, kept) for kept, fresh in zip(old, new)),
        lambda index, value: (tirx.const(0, index), tirx.min_value(value)),
    )

    def compute(x: Any, *tables: Any) -> Any:
        k = te.reduce_axis((0, int(x.shape[axis])), "k")

        def best(n: Any, row: Any, column: Any) -> Any:
            at = (n, k, row, column) if axis == 1 else (n, row, column, k)
            score = _between(x, tables, 2, at, (places[0] % 1).any()) if places else x[at]
            return first_largest((k.var.astype("float32"), score), axis=k)  # of one width, for LLVM to vectorise

        classes, _ = te.compute((1, rows, columns), best, name="best")
        return te.compute(classes.shape, lambda *at: classes[at].astype("uint8"), name="result")

    def schedule(plan: Any) -> None:
        if axis == 1:
            *_, column, k = plan.get_loops(block := plan.get_sblock("best"))
            plan.reorder(k, column)
            plan.decompose_reduction(block, k)

    return scheduled_call(builder, "classes", compute, [x, *(_position_tables(places[0]) if places else [])], schedule)


def _take(builder: Any, call: Any) -> Any:
    """TVM's own either checks each index or prints a warning. The importer has already kept them in bounds."""
    axis, rank = int(call.attrs.axis) % len(_dims(call.args[0])), len(_dims(call.args[1]))

    def take(x: Any, indices: Any) -> Any:
        return te.compute(
            _dims(call), lambda *at: x[(*at[:axis], indices[at[axis : axis + rank]], *at[axis + rank :])], name="take"
        )

    return builder.call_te(take, *call.args)


def _if(applies: Callable[[Any], bool], kernel: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def legalize(builder: Any, call: Any) -> Any:
        ours = str(call.args[0].ty.dtype) == "float32" and applies(call)
        return (kernel if ours else Op.get(call.op.name).get_attr("FLegalize"))(builder, call)

    return legalize


def _plain_resize(call: Any) -> bool:
    return (
        call.attrs.layout == "NCHW"
        and call.attrs.method != "cubic"
        and call.attrs.coordinate_transformation_mode in MODES
    )


LEGALIZERS = {
    "relax.take": _take,
    "relax.topk": topk,
    **{f"relax.{name}": _if(lambda _: True, kernel) for name, kernel in transcendental.KERNELS.items()},
    "relax.matmul": _if(lambda call: min(len(_dims(arg)) for arg in call.args) > 1, _matmul),
    "relax.image.resize2d": _if(_plain_resize, _resize),
    **{
        f"relax.nn.conv{rank}d{kind}": _if(lambda call: call.attrs.data_layout.startswith("NC"), _convolution)
        for rank in (1, 2, 3)
        for kind in ("", "_transpose")
    },
}
