"""Picks rows and columns by table: pads, crops, sub-sampling, nearest resizes and broadcasts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Pair
from vitis_offload.graph.layer import Builder, Layer, XirForm
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import View
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import USE_NATIVE, Context, Layout, Placed, Unsupported, lowers, require
from vitis_offload.ops.base.xir_reading import KEEP, Site, reads, same_fix
from vitis_offload.ops.moving.concat import Concat
from vitis_offload.ops.moving.movement import Movement, Select

ZERO = -1  # in a Remap's tables: no source, the output is zero
_MAX_PERIOD = 16


def runs(table: np.ndarray) -> list[tuple[range, range]]:
    """Cover a table with few (outputs, sources) pairs of ranges. One source is repeated; none means zeros."""

    def cover(period: int) -> list[tuple[range, range]]:
        found = []
        for phase in range(period):
            values, start = table[phase::period].tolist(), 0
            while start < len(values):
                first, stop = values[start], start + 1
                step = max(0, values[stop] - first) if stop < len(values) and first != ZERO else 0
                while stop < len(values) and values[stop] == first + step * (stop - start):
                    stop += 1
                sources = range(0) if first == ZERO else range(first, values[stop - 1] + 1, step or 1)
                found.append((range(phase, len(table), period)[start:stop], sources))
                start = stop
        return found

    # A repeat costs an ELEW, so on a tie prefer plain copies.
    covers = map(cover, range(1, min(len(table), _MAX_PERIOD) + 1))
    return min(covers, key=lambda found: sum(1 + 0.5 * (0 < len(s) < len(o)) for o, s in found))


def _padding_table(sizes: Sequence[int], amounts: Sequence[Pair], mode: str) -> np.ndarray:
    """For one axis of a map, which may hold several of the value's."""
    crops = tuple(slice(max(0, -near), size - max(0, -far)) for size, (near, far) in zip(sizes, amounts))
    options: dict[str, Any] = {"constant_values": ZERO} if mode == "constant" else {}
    kept = np.arange(math.prod(sizes)).reshape(sizes)[crops]
    return np.pad(kept, np.maximum(amounts, 0), mode, **options).ravel()  # type: ignore[call-overload]


@dataclass(eq=False, repr=False, kw_only=True)
class Remap(Movement):
    """Output pixel (y, x) is input pixel (rows[y], columns[x]): pad, crop, sub-sample, nearest resize or broadcast."""

    rows: np.ndarray
    columns: np.ndarray

    @staticmethod
    def of(source: Layer, rows: np.ndarray, columns: np.ndarray) -> Layer:
        if all(np.array_equal(table, np.arange(size)) for table, size in zip((rows, columns), source.shape)):
            return source
        shape = (len(rows), len(columns), source.shape[2])
        return Remap(inputs=[source], shape=shape, rows=rows.astype(np.int64), columns=columns.astype(np.int64))

    @staticmethod
    def padding(source: Layer, rows: Pair, columns: Pair, mode: str = "constant") -> Layer:
        """`mode` is one of np.pad's. Negative amounts crop."""
        tables = (_padding_table([size], [amounts], mode) for size, amounts in zip(source.shape, (rows, columns)))
        return Remap.of(source, *tables)

    def pad_amounts(self, mode: str = "constant") -> tuple[Pair, Pair] | None:
        """((top, bottom), (left, right)) if all that it does is pad in that mode."""
        amounts = []
        for table, size in zip((self.rows, self.columns), self.inputs[0].shape):
            starts = [n for n in range(len(table) - size + 1) if table[n] == 0 and table[n + size - 1] == size - 1]
            if not starts:
                return None
            amounts.append((starts[0], len(table) - size - starts[0]))
        plain = Remap.padding(self.inputs[0], amounts[0], amounts[1], mode)
        same = (
            isinstance(plain, Remap)
            and np.array_equal(plain.rows, self.rows)
            and np.array_equal(plain.columns, self.columns)
        )
        return (amounts[0], amounts[1]) if same else None

    @property
    def kind(self) -> str:
        return "broadcast" if self.inputs[0].shape[:2] == (1, 1) else "pad" if self.pad_amounts() else "resample"

    @property
    def keeps_channels_apart(self) -> bool:
        return True

    @property
    def moves_only_pixels(self) -> bool:
        return ZERO not in self.rows and ZERO not in self.columns

    def move(self, *x: Any) -> Any:
        y = x[0][..., self.rows, :, :][..., self.columns, :]
        y[..., self.rows == ZERO, :, :] = 0
        y[..., self.columns == ZERO, :] = 0
        return y

    def to_relax(self, *x: Any) -> Any:
        if min(self.rows.min(), self.columns.min()) == ZERO:
            y, tables = relax.op.nn.pad(x[0], [0, 0, 1, 0, 1, 0, 0, 0]), (self.rows + 1, self.columns + 1)
        elif self.inputs[0].shape[:2] == (1, 1):
            return relax.op.broadcast_to(x[0], (1, *self.shape))
        else:
            y, tables = x[0], (self.rows, self.columns)
        return relax.op.take(relax.op.take(y, relax.const(tables[0]), axis=1), relax.const(tables[1]), axis=2)

    def quantized_form(self) -> XirForm:
        height, width, channels = self.inputs[0].shape
        tables = (self.rows, self.columns)
        if all(
            len(t) % n == 0 and np.array_equal(t, np.arange(len(t)) * n // len(t))
            for t, n in zip(tables, (height, width))
        ):
            scale = [len(self.columns) / width, len(self.rows) / height]
            return XirForm(
                "resize", {"mode": "NEAREST", "scale": scale, "align_corners": False, "half_pixel_centers": False}
            )
        for mode in ("constant", "symmetric"):
            if amounts := self.pad_amounts(mode):
                return XirForm(
                    "pad",
                    {
                        "paddings": [0, 0, *amounts[0], *amounts[1], 0, 0],
                        "mode": mode.upper(),
                        "constant_values": [0.0] * 8,
                    },
                )
        steps = [set(np.diff(table).tolist()) or {1} for table in tables]
        if all(len(step) == 1 and min(step) > 0 and table[0] >= 0 for step, table in zip(steps, tables)):
            begin, end = [int(table[0]) for table in tables], [int(table[-1]) + 1 for table in tables]
            return XirForm(
                "strided_slice",
                {
                    "begin": [0, *begin, 0],
                    "end": [1, *end, channels],
                    "strides": [1, *map(min, steps), 1],
                },
            )
        raise Unsupported("AMD's compiler takes only pads, slices and nearest resizes by a whole factor", USE_NATIVE)

    def check_amd_limits(self, target: Target) -> None:
        form, depth = self.quantized_form(), target.bank_depth
        scale = max(len(self.rows) // self.inputs[0].shape[0], len(self.columns) // self.inputs[0].shape[1])
        lines = -(-scale // target.rows) * scale * target.lines(self.shape[2]) if form.type == "resize" else 0
        require(
            lines <= depth, f"AMD's compiler would need {lines} bank lines for this resize, over {depth}", USE_NATIVE
        )

    def lower(self, builder: Builder) -> None:
        distinct, places = np.unique(self.rows, return_inverse=True)
        if self not in builder.homes and 2 * len(distinct) <= len(self.rows):  # a repeated row is stored only once
            once = replace(self, rows=distinct, shape=(len(distinct), *self.shape[1:]))
            once.lower(builder)
            builder.alias(self, builder.home(once).pick(places.tolist()))
            return
        source = builder.home(self.inputs[0])
        rows: list[tuple[Any, Any]] = list(runs(self.rows))
        columns = runs(self.columns)
        if len(rows) == len(columns) == 1 and (len(rows[0][1]), len(columns[0][1])) == self.shape[:2]:
            builder.alias(self, source.pick(rows[0][1], columns[0][1]), self._shift)
            return
        if len(rows) > 4:  # rows are loaded one by one, so any table of them will do
            real = self.rows != ZERO
            rows = [(np.flatnonzero(real).tolist(), self.rows[real].tolist()), (np.flatnonzero(~real).tolist(), [])]
        for (out_rows, in_rows), (out_columns, in_columns) in itertools.product(rows, columns):
            if not out_rows:
                continue
            output = builder.home(self).pick(out_rows, out_columns)
            if in_rows and in_columns:
                picked = in_rows if len(in_rows) == len(out_rows) else tuple(in_rows) * len(out_rows)
                builder.copy(source.pick(picked, in_columns), output, self._shift)
            else:
                builder.copy(View.zeros(output.shape), output)


@lowers("nn.pad")
def pad(node: Node, context: Context) -> Placed:
    """Any axis with zeros, or pixels by reflecting or repeating the edge. Zeros fold into a convolution after it."""
    widths, mode = node.attrs["pad_width"], node.attrs["pad_mode"]
    value = node.attrs["pad_value"]
    require(mode != "constant" or value == 0, f"it pads with {value:g}, not with 0", "Pad with zeros.")
    x, amounts = node.args[0], list(zip(widths[::2], widths[1::2]))
    axis = context.layout(x).order[-1]
    if not context.placed(x) and any(amounts[axis]) and not any(amounts[-1]):  # so the channels come last
        axis = len(x.shape) - 1
    layout, (front, back) = Layout.channels_at(axis, x.shape), amounts[axis]
    require(
        not (front or back) or (mode == "constant" and min(front, back) >= 0),
        "it crops or mirrors the channels",
        "Slice or concatenate them instead.",
    )
    numpy_mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    rows, columns = (
        _padding_table([x.shape[a] for a in own] or [1], [amounts[a] for a in own] or [(0, 0)], numpy_mode)
        for own in (layout.order[:-2], layout.order[-2:-1])
    )
    padded = Remap.of(context.take(x, layout), rows, columns)
    shapes = [(*padded.shape[:2], count) for count in (front, back)]
    before, after = (Constant(shape=shape, data=np.zeros(shape, np.float32)) for shape in shapes)
    return Placed(Concat.of([part for part in (before, padded, after) if part.shape[2]]), layout.order)


@reads("pad")
def _read_pad(site: Site) -> Layer:
    source, widths, mode = site.image, site.attrs["paddings"], site.attrs["mode"]
    values = site.attrs.get("constant_values", ())
    require(not any(widths[:2] + widths[6:]), "it pads the batch or the channels", KEEP)
    require(mode != "CONSTANT" or not any(values), "it does not pad with zeros", KEEP)
    if (source.shape[0] + sum(widths[2:4]), source.shape[1] + sum(widths[4:6])) != site.shape[:2]:
        raise ValueError(f"the padding of {site.op.name!r} does not match its tensors")
    return Remap.padding(source, widths[2:4], widths[4:6], mode.lower())


@reads("strided_slice")
def _read_slice(site: Site) -> Layer:
    attrs, dims, source = site.attrs, site.input_dims, site.source
    masks = any(attrs.get(f"{mask}_mask") for mask in ("ellipsis", "new_axis", "shrink_axis"))
    require(
        not masks and len(attrs["begin"]) == len(dims) and math.prod(dims[:-3]) == 1,
        "it changes the rank or the batch",
        KEEP,
    )
    tables = [np.zeros(1, int)] * 2
    for axis, (size, begin, end, step) in enumerate(zip(dims, attrs["begin"], attrs["end"], attrs["strides"])):
        begin, end = (
            None if attrs.get(mask, 0) >> axis & 1 else at for mask, at in (("begin_mask", begin), ("end_mask", end))
        )
        tables.append(np.arange(size)[begin:end:step])
    return Select.of(same_fix(Remap.of(source, *tables[-3:-1]), source), tables[-1])
