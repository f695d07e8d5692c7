"""Concatenation, which costs nothing: the producers write straight into the result."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Builder, ChannelLink, Layer, XirForm
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import View
from vitis_offload.ops.base.libraries import relax, torch
from vitis_offload.ops.base.patterns import USE_NATIVE, Context, Layout, Placed, lowers, require
from vitis_offload.ops.base.xir_reading import KEEP, Site, reads
from vitis_offload.ops.moving.movement import Movement


@dataclass(eq=False, repr=False, kw_only=True)
class Concat(Movement):
    shifts_by_copying = True

    axis: int = 2

    @staticmethod
    def of(parts: list[Layer], axis: int = 2) -> Layer:
        height, width, channels = (sum(p.shape[a] for p in parts) if a == axis else parts[0].shape[a] for a in range(3))
        return Concat(inputs=parts, shape=(height, width, channels), axis=axis) if len(parts) > 1 else parts[0]

    @property
    def carries_offsets(self) -> bool:
        return True

    def move(self, *x: Any) -> Any:
        if isinstance(x[0], np.ndarray):
            return np.concatenate(x, self.axis)
        samples = max(map(len, x))  # a constant has one
        return torch.cat([value.expand(samples, -1, -1, -1) for value in x], self.axis + 1)

    def to_relax(self, *x: Any) -> Any:
        return relax.op.concat(list(x), self.axis + 1)

    def compiled_form(self) -> XirForm:
        return XirForm("concat-fix", {"axis": self.axis + 1})

    def quantized_form(self) -> XirForm:
        return self.compiled_form()._replace(type="concat")

    def check_amd_limits(self, target: Target) -> None:
        require(self.axis == 2, "AMD's compiler concatenates only channels", USE_NATIVE)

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

    def channel_links(self) -> list[ChannelLink]:
        if self.axis != 2:
            return super().channel_links()
        return [(part, np.arange(len(span)), np.array(span)) for part, span in self._spans()]


@lowers("concat")
def concat(node: Node, context: Context) -> Placed:
    """Along channels, rows or columns. The producers write straight into the result."""
    axis = node.attrs["axis"] % len(node.shape)
    first = next((arg for arg in node.args if arg.value is None), node.args[0])  # a class token has no layout
    order, held = context.layout(*(arg for arg in node.args if arg.shape == first.shape))
    sized = [index for index in order if node.shape[index] > 1 or index == axis]
    channel_axis = sized[-1] if len(sized) > 2 or sized[-1] == axis or node.shape[order[-1]] > 1 else order[-1]
    if sized == [axis] and held[2] == 1 < held[1]:  # the cells of a detector with one class stay pixels
        channel_axis = order[-1]
    layout = Layout.channels_at(channel_axis, node.shape)
    map_axis = max(0, layout.order.index(axis) - len(node.shape) + 3)
    outer = math.prod(node.shape[index] for index in layout.order[: layout.order.index(axis)])
    require(map_axis or outer == 1, f"axis {axis} of {node.shape} is not an axis of the map", "Concatenate channels.")
    parts = [context.take(arg, Layout.channels_at(channel_axis, arg.shape)) for arg in node.args if 0 not in arg.shape]
    return Placed(Concat.of(parts, map_axis), layout.order)


@reads("concat")
def _read_concat(site: Site) -> Layer:
    dims = site.op.tensor.shape
    axis = site.attrs["axis"] % len(dims)
    map_axis = max(0, axis - len(dims) + 3)
    require(map_axis or math.prod(dims[:axis]) == 1, f"axis {axis} is not an axis of the map", KEEP)
    parts = [site.layer(name) for name in site.op.args["input"]]
    if any(part.shape[a] != site.shape[a] for part in parts for a in range(3) if a != map_axis):
        raise ValueError(f"the parts of {site.op.name!r} do not match")
    return Concat.of(parts, map_axis)
