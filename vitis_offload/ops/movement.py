"""Layers that only move data. Most cost nothing: they become addresses of their neighbours' loads and saves."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from tvm import relax

from vitis_offload.fixedpoint import shift_round
from vitis_offload.graph.kernels import Filters, Pair, Window
from vitis_offload.graph.layer import Builder, ChannelLink, Layer
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import Shape, View, fresh
from vitis_offload.ops.patterns import Context, Layout, Placed, image, lowers, require

ZERO = -1  # in a Remap's tables: no source, the output is zero
_MAX_PERIOD = 16


@dataclass(eq=False, repr=False, kw_only=True)
class Movement(Layer):
    """A subclass defines `move`, which serves for NumPy and torch alike, on [..., row, column, channel]."""

    def move(self, *x: Any) -> Any:
        raise NotImplementedError

    def forward(self, *x: Any) -> Any:
        return self.move(*(value.permute(0, 2, 3, 1) for value in x)).permute(0, 3, 1, 2)

    def reference(self, *x: np.ndarray) -> np.ndarray:
        shifts = [source.fix - self.fix for source in self.inputs]
        return self.move(*(shift_round(value, shift) if shift else value for value, shift in zip(x, shifts)))

    @property
    def _shift(self) -> int:
        return self.inputs[0].fix - self.fix

    @property
    def shares_fix(self) -> bool:
        return True


@dataclass(eq=False, repr=False, kw_only=True)
class Concat(Movement):
    shifts_by_copying = True

    axis: int = 2

    @staticmethod
    def of(parts: list[Layer], axis: int = 2) -> Layer:
        height, width, channels = (sum(p.shape[a] for p in parts) if a == axis else parts[0].shape[a] for a in range(3))
        return Concat(inputs=parts, shape=(height, width, channels), axis=axis) if len(parts) > 1 else parts[0]

    def move(self, *x: Any) -> Any:
        if isinstance(x[0], np.ndarray):
            return np.concatenate(x, self.axis)
        samples = max(map(len, x))  # a constant has one
        return torch.cat([value.expand(samples, -1, -1, -1) for value in x], self.axis + 1)

    def to_relax(self, *x: Any) -> Any:
        return relax.op.concat(list(x), self.axis + 1)

    def _spans(self) -> list[tuple[Layer, range]]:
        ends = itertools.accumulate(part.shape[self.axis] for part in self.inputs)
        return [(part, range(end - part.shape[self.axis], end)) for part, end in zip(self.inputs, ends)]

    def _slots(self, whole: View) -> list[tuple[Layer, View]]:
        axis = ("rows", "columns", "channels")[self.axis]
        return [(part, whole.pick(**{axis: span})) for part, span in self._spans()]

    def place_inputs(self, builder: Builder) -> None:
        first = builder.homes.get(self.inputs[0])
        if first and self.axis == 2 and self not in builder.homes:
            # As in DenseNet: a later, longer concat has already laid these parts side by side.
            joined = replace(first, channels=range(first.channels.start, first.channels.start + self.shape[2]))
            if all(builder.homes.get(part) == slot and part.fix == self.fix for part, slot in self._slots(joined)):
                builder.homes[self] = joined
        for part, slot in self._slots(builder.home(self)):
            if part.fix == self.fix:
                builder.homes.setdefault(part, slot)

    def lower(self, builder: Builder) -> None:
        for part, slot in self._slots(builder.home(self)):
            builder.copy(builder.home(part), slot, part.fix - self.fix)

    def channel_links(self) -> list[ChannelLink] | None:
        if self.axis != 2:
            return super().channel_links()
        return [(part, np.arange(len(span)), np.array(span)) for part, span in self._spans()]


@dataclass(eq=False, repr=False, kw_only=True)
class Reshape(Movement):
    @staticmethod
    def of(source: Layer, shape: Shape) -> Layer:
        return source if shape == source.shape else Reshape(inputs=[source], shape=shape)

    def move(self, *x: Any) -> Any:
        return x[0].reshape(*x[0].shape[:-3], *self.shape)

    def to_relax(self, *x: Any) -> Any:
        return relax.op.reshape(x[0], (1, *self.shape))

    def place_inputs(self, builder: Builder) -> None:
        view = builder.homes[self].reshaped(self.inputs[0].shape) if self in builder.homes else None
        if view and not self._shift:
            builder.homes.setdefault(self.inputs[0], view)

    def lower(self, builder: Builder) -> None:
        source = builder.home(self.inputs[0])
        view = source.reshaped(self.shape)
        if view is None:
            view = fresh(self.shape)
            builder.copy(source, View.dense(view.storage, source.shape))
        builder.alias(self, view, self._shift)

    def channel_links(self) -> list[ChannelLink]:
        before, after = self.inputs[0].shape[2], self.shape[2]
        positions = np.arange(math.lcm(before, after))
        return [(self.inputs[0], positions % before, positions % after)]


@dataclass(eq=False, repr=False, kw_only=True)
class Select(Movement):
    """Output channel c is input channel `channels[c]`: a slice, a shuffle or a repeat."""

    shifts_by_copying = True

    channels: np.ndarray

    @staticmethod
    def of(source: Layer, channels: np.ndarray) -> Layer:
        if np.array_equal(channels, np.arange(source.shape[2])):
            return source
        return Select(inputs=[source], shape=(*source.shape[:2], len(channels)), channels=channels.astype(np.int64))

    @property
    def is_slice(self) -> bool:
        return bool((np.diff(self.channels) == 1).all())

    def move(self, *x: Any) -> Any:
        return x[0][..., self.channels]

    def to_relax(self, *x: Any) -> Any:
        if self.is_slice:
            return relax.op.strided_slice(x[0], [3], [int(self.channels[0])], [int(self.channels[-1]) + 1])
        return relax.op.take(x[0], relax.const(self.channels), axis=3)

    def lower(self, builder: Builder) -> None:
        source, first = builder.home(self.inputs[0]), int(self.channels[0])
        if self.is_slice:
            builder.alias(self, source.pick(channels=range(first, first + self.shape[2])), self._shift)
            return
        if self._shift:
            rescaled = fresh(source.shape)
            builder.copy(source, rescaled, self._shift)
            source = rescaled
        if (
            np.ptp(self.channels) >= builder.target.max_channels
            or source.shape[2] > builder.target.bank_depth * builder.target.channels // 4
        ):
            for index, channel in enumerate(self.channels.tolist()):  # too far apart for one filter to reach
                builder.copy(
                    source.pick(channels=range(channel, channel + 1)),
                    builder.home(self).pick(channels=range(index, index + 1)),
                )
            return
        # A convolution whose filters are each a single 1. Its shift stays in the range that AMD's programs use.
        weights, bias = np.full((self.shape[2], 1, 1, 1), 64, np.int8), np.zeros(self.shape[2], np.int8)
        builder.emit(
            Window(inputs=[source], output=builder.home(self), filters=Filters(weights, bias, self.channels, 6, 0))
        )

    def channel_links(self) -> list[ChannelLink]:
        return [(self.inputs[0], self.channels, np.arange(self.shape[2]))]


def _runs(table: np.ndarray) -> list[tuple[range, range]]:
    """Cover a table with few (outputs, sources) pairs of ranges. One source is repeated; none means zeros."""

    def cover(period: int) -> list[tuple[range, range]]:
        runs = []
        for phase in range(period):
            values, start = table[phase::period].tolist(), 0
            while start < len(values):
                first, stop = values[start], start + 1
                step = max(0, values[stop] - first) if stop < len(values) and first != ZERO else 0
                while stop < len(values) and values[stop] == first + step * (stop - start):
                    stop += 1
                sources = range(0) if first == ZERO else range(first, values[stop - 1] + 1, step or 1)
                runs.append((range(phase, len(table), period)[start:stop], sources))
                start = stop
        return runs

    # A repeat costs an ELEW, so on a tie prefer plain copies.
    covers = map(cover, range(1, min(len(table), _MAX_PERIOD) + 1))
    return min(covers, key=lambda runs: sum(1 + 0.5 * (0 < len(s) < len(o)) for o, s in runs))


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

        def table(size: int, amounts: Pair) -> np.ndarray:
            kept = np.arange(max(0, -amounts[0]), size - max(0, -amounts[1]))
            options: dict[str, Any] = {"constant_values": ZERO} if mode == "constant" else {}
            return np.pad(kept, np.maximum(amounts, 0), mode, **options)  # type: ignore[call-overload]

        return Remap.of(source, table(source.shape[0], rows), table(source.shape[1], columns))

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

    def lower(self, builder: Builder) -> None:
        source = builder.home(self.inputs[0])
        rows: list[tuple[Any, Any]] = list(_runs(self.rows))
        columns = _runs(self.columns)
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


@dataclass(eq=False, repr=False, kw_only=True)
class DepthToSpace(Movement):
    """The input's channels are (row in the cell, column in the cell, channel): a pixel shuffle."""

    @property
    def kind(self) -> str:
        return "pixel shuffle"

    @property
    def cell(self) -> Pair:
        return self.shape[0] // self.inputs[0].shape[0], self.shape[1] // self.inputs[0].shape[1]

    def move(self, *x: Any) -> Any:
        cells = x[0].reshape(*x[0].shape[:-1], *self.cell, self.shape[2])
        return cells.swapaxes(-4, -3).reshape(*x[0].shape[:-3], *self.shape)

    def to_relax(self, *x: Any) -> Any:
        cells = relax.op.reshape(x[0], (*self.inputs[0].shape[:2], *self.cell, self.shape[2]))
        return relax.op.reshape(relax.op.permute_dims(cells, [0, 2, 1, 3, 4]), (1, *self.shape))

    def lower(self, builder: Builder) -> None:
        height, width, channels = self.shape
        for index, (row, column) in enumerate(itertools.product(*map(range, self.cell))):
            source = builder.home(self.inputs[0]).pick(channels=range(index * channels, (index + 1) * channels))
            output = builder.home(self).pick(range(row, height, self.cell[0]), range(column, width, self.cell[1]))
            builder.copy(source, output, self._shift)

    def channel_links(self) -> list[ChannelLink]:
        channels = np.arange(self.inputs[0].shape[2])
        return [(self.inputs[0], channels, channels % self.shape[2])]


@lowers("concat")
def concat(node: Node, context: Context) -> Placed:
    """Along channels, rows or columns. The producers write straight into the result."""
    axis, first = node.attrs["axis"] % len(node.shape), node.args[0]
    order = context.layout(*(arg for arg in node.args if arg.shape == first.shape)).order
    sized = [index for index in order if node.shape[index] > 1 or index == axis]
    channel_axis = sized[-1] if len(sized) > 2 or sized[-1] == axis or node.shape[order[-1]] > 1 else order[-1]
    layout = Layout.channels_at(channel_axis, node.shape)
    map_axis = max(0, layout.order.index(axis) - len(node.shape) + 3)
    outer = math.prod(node.shape[index] for index in layout.order[: layout.order.index(axis)])
    require(map_axis or outer == 1, f"axis {axis} of {node.shape} is not an axis of the map", "Concatenate channels.")
    parts = [context.take(arg, Layout.channels_at(channel_axis, arg.shape)) for arg in node.args if 0 not in arg.shape]
    return Placed(Concat.of(parts, map_axis), layout.order)


@lowers("nn.pad")
def pad(node: Node, context: Context) -> Placed:
    """With zeros, or by reflecting or repeating the edge. Zeros fold into a convolution after it."""
    widths, mode = node.attrs["pad_width"], node.attrs["pad_mode"]
    value = node.attrs["pad_value"]
    require(mode != "constant" or value == 0, f"it pads with {value:g}, not with 0", "Pad with zeros.")
    require(len(widths) >= 6 and not any(widths[:4]), "it pads the batch or the channels", "Concatenate zeros instead.")
    source, order = image(node.args[0], context)
    numpy_mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return Placed(Remap.padding(source, widths[4:-2] or (0, 0), widths[-2:], numpy_mode), order)
