"""Layers that only move data. Most cost nothing: they become addresses of their neighbours' loads and saves."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from vitis_offload.fixedpoint import shift_round
from vitis_offload.graph.kernels import Filters, Pair, Window
from vitis_offload.graph.layer import Builder, ChannelLink, Layer, XirForm
from vitis_offload.graph.views import Shape, View, fresh
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import require
from vitis_offload.ops.base.xir_reading import KEEP, Site, reads, same_fix


@dataclass(eq=False, repr=False, kw_only=True)
class Movement(Layer):
    """A subclass defines `move`, which serves for NumPy and torch alike, on [..., row, column, channel]."""

    only_moves = True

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

    def channel_links(self) -> list[ChannelLink]:
        return self.straight_links()

    @property
    def shares_fix(self) -> bool:
        return True


@dataclass(eq=False, repr=False, kw_only=True)
class Reshape(Movement):
    @staticmethod
    def of(source: Layer, shape: Shape) -> Layer:
        return source if shape == source.shape else Reshape(inputs=[source], shape=shape)

    @property
    def carries_offsets(self) -> bool:
        return self.moves_only_pixels

    @property
    def moves_only_pixels(self) -> bool:
        return self.inputs[0].shape[2] == self.shape[2]

    def move(self, *x: Any) -> Any:
        return x[0].reshape(*x[0].shape[:-3], *self.shape)

    def to_relax(self, *x: Any) -> Any:
        return relax.op.reshape(x[0], (1, *self.shape))

    def compiled_form(self) -> XirForm | None:
        return XirForm("reshape-fix", {"shape": [1, *self.shape]})

    def quantized_form(self) -> XirForm:
        return XirForm("reshape", {})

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
class Relabel(Reshape):
    """Times 2**bits, for nothing: the same integers, read at a fix point that is `bits` lower."""

    bits: int

    @property
    def _shift(self) -> int:
        return super()._shift - self.bits

    @property
    def shares_fix(self) -> bool:
        return False

    def forward(self, *x: Any) -> Any:
        return x[0] * 2.0**self.bits

    def reference(self, *x: np.ndarray) -> np.ndarray:
        return shift_round(x[0], self._shift) if self._shift else x[0]

    def to_relax(self, *x: Any) -> Any:
        return relax.op.multiply(x[0], relax.const(2.0**self.bits))

    def compiled_form(self) -> XirForm | None:
        return None

    def quantized_form(self) -> XirForm:
        return Layer.quantized_form(self)


@dataclass(eq=False, repr=False, kw_only=True)
class Saturation(Reshape):
    """Says in float what int8 does anyway: it clamps to the range of its fix point."""

    def forward(self, *x: Any) -> Any:
        return x[0].clamp(-128 * 2.0**-self.fix, 127 * 2.0**-self.fix)

    def to_relax(self, *x: Any) -> Any:
        return relax.op.clip(x[0], -128 * 2.0**-self.fix, 127 * 2.0**-self.fix)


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
    def is_pixelwise(self) -> bool:
        return True

    @property
    def is_slice(self) -> bool:
        return bool((np.diff(self.channels) == 1).all())

    def move(self, *x: Any) -> Any:
        return x[0][..., self.channels]

    def to_relax(self, *x: Any) -> Any:
        if self.is_slice:
            return relax.op.strided_slice(x[0], [3], [int(self.channels[0])], [int(self.channels[-1]) + 1])
        return relax.op.take(x[0], relax.const(self.channels), axis=3)

    def quantized_form(self) -> XirForm:
        begin, end = [0, 0, 0, int(self.channels[0])], [1, *self.shape[:2], int(self.channels[-1]) + 1]
        return XirForm("strided_slice", {"begin": begin, "end": end, "strides": [1] * 4})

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


@reads("reshape", "flatten", "squeeze", "identity", "fix", "transpose")
def _read_reshape(site: Site) -> Layer:
    if site.op.type == "transpose":
        moved = [axis for axis in site.attrs["order"] if site.input_dims[axis] > 1]
        require(moved == sorted(moved), "the DPU has no engine that transposes", KEEP)
    if math.prod(site.source.shape) != math.prod(site.shape):
        raise ValueError(f"{site.op.name!r} changes the number of elements")
    return Reshape.of(site.source, site.shape)


@reads("pixel-shuffle", "tile")
def _read_pixel_shuffle(site: Site) -> Layer:
    source = site.image
    require(site.shape[2] < source.shape[2], "it moves pixels into channels", KEEP)
    if not site.op.type.startswith("tile"):  # PyTorch's order of channels; a tile has the DPU's
        source = same_fix(Select.of(source, np.arange(source.shape[2]).reshape(site.shape[2], -1).T.ravel()), source)
    return DepthToSpace(inputs=[source], shape=site.shape)
