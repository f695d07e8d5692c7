"""The pooling layer, and reductions over the map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import AluMode
from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import shift_round
from vitis_offload.graph.kernels import Pair, Window
from vitis_offload.graph.layer import Builder, ChannelLink, Layer, XirForm
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import Shape
from vitis_offload.ops.arithmetic.channel_reductions import over_channels
from vitis_offload.ops.arithmetic.reduce import ChannelMax
from vitis_offload.ops.base.libraries import functional, relax
from vitis_offload.ops.base.patterns import (
    USE_NATIVE,
    Context,
    Layout,
    Limit,
    Placed,
    lowers,
    require,
)
from vitis_offload.ops.base.sliding import Sliding
from vitis_offload.ops.base.xir_reading import KEEP, Site, height_first, reads
from vitis_offload.ops.moving.concat import Concat
from vitis_offload.ops.moving.movement import Reshape

MAX_SIDE = 256
# With more, AMD's simulator (which sums in float32) would no longer be exact, and a window could outgrow the banks.
_MAX_AREA = 1024
STRIDE = Limit("pool", "stride", lambda _: 256, "Pool in two steps.")
OVERLAPPING_KERNEL = Limit("pool with overlapping windows", "kernel size", lambda _: MAX_SIDE, "Pool in two steps.")
PAD = Limit("pool", "padding", lambda _: 15, "Pad with F.pad first, or chain smaller pools.")
_AMD_AVERAGES = {(3, 3): (7, 6), (5, 5): (10, 8), (6, 6): (7, 8), (7, 7): (21, 10), (14, 14): (21, 12)}


def reciprocal(divisor: float) -> Pair:
    """The closest m / 2**s to 1 / divisor that the ALU holds, as (m, s)."""
    shifts = [s for s in range(40) if 0 < round(2**s / divisor) <= 127]
    shift = min(shifts, key=lambda s: abs(round(2**s / divisor) / 2**s - 1 / divisor))
    return round(2**shift / divisor), shift


def amd_reciprocal(size: Pair) -> Pair:
    """The constants that AMD's tools use for a window of this size."""
    area = math.prod(size)
    shift = min(range(math.ceil(math.log2(128 * area))), key=lambda s: abs(round(2**s / area) / 2**s - 1 / area))
    return _AMD_AVERAGES.get(size, (round(2**shift / area), shift))


@dataclass(eq=False, repr=False, kw_only=True)
class Pool(Sliding):
    """The maximum, or if `divisor` is set the sum over it. The DPU multiplies by m / 2**s for (m, s) in `factor`."""

    aggregates = True

    window: Pair
    divisor: float = 0
    factor: Pair = (1, 0)

    @property
    def size(self) -> Pair:
        return self.window

    @property
    def kind(self) -> str:
        return "average pool" if self.divisor else "max pool"

    @property
    def keeps_channels_apart(self) -> bool:
        return True

    @property
    def _shift(self) -> int:
        return self.factor[1] + self.inputs[0].fix - self.fix

    def forward(self, *x: Any) -> Any:
        if self.divisor:
            y = functional.avg_pool2d(self.padded(x[0]), self.window, self.stride, divisor_override=1) / self.divisor
        else:
            y = functional.max_pool2d(self.padded(x[0], -math.inf), self.window, self.stride, 0, self.dilation)
        return y[:, :, : self.shape[0], : self.shape[1]]

    def reference(self, *x: np.ndarray) -> np.ndarray:
        if self.divisor:
            return shift_round(self.windows(x[0]).sum(axis=(2, 3), dtype=np.int64) * self.factor[0], self._shift)
        return shift_round(self.windows(x[0], -128).max(axis=(2, 3)), self._shift)

    def to_relax(self, *x: Any) -> Any:
        geometry = (x[0], self.window, self.stride, (*self.pad, *self.far_pad), self.dilation)
        if not self.divisor:
            return relax.op.nn.max_pool2d(*geometry, layout="NHWC")
        mean = relax.op.nn.avg_pool2d(*geometry, count_include_pad=True, layout="NHWC")
        gain = math.prod(self.window) / self.divisor
        return mean if gain == 1 else relax.op.multiply(mean, relax.const(gain))

    def lower(self, builder: Builder) -> None:
        builder.emit(
            Window(
                inputs=[builder.home(self.inputs[0])],
                output=builder.home(self),
                size=self.window,
                stride=self.stride,
                pad=self.pad,
                dilation=self.dilation,
                mode=AluMode.AVERAGE if self.divisor else AluMode.MAX,
                shift=max(-7, self._shift),
                operand=self.factor[0] if self.divisor else 0,
            )
        )

    def compiled_form(self) -> XirForm | None:
        average = {"type": "AVG", "offload_factor": list(self.factor)} if self.divisor else {"type": "MAX"}
        return XirForm("pool-fix", self.window_attributes() | average) if self.dilation == (1, 1) else None

    def quantized_form(self) -> XirForm:
        attrs = self.window_attributes() | {"global": False}
        if not self.divisor:
            return XirForm("maxpool2d", attrs)
        gain = math.prod(self.window) * self.factor[0] / 2 ** self.factor[1]
        return XirForm("avgpool2d", attrs | {"count_include_pad": True}, gain=gain)

    def with_gain(self, gain: float) -> Layer | None:
        divisor = self.divisor / gain
        return replace(self, divisor=divisor, factor=reciprocal(divisor)) if divisor >= 1 else None

    def check_amd_limits(self, target: Target) -> None:
        require(self.dilation == (1, 1), "AMD's compiler takes no dilated pool", USE_NATIVE)

    def channel_links(self) -> list[ChannelLink]:
        return self.straight_links()

    @property
    def shares_fix(self) -> bool:
        return not self.divisor

    def settle_fix(self) -> None:
        self.cap_fix(self.inputs[0].fix + self.factor[1])


def _along(
    layer: Pool, source: Layer, axis: int, size: int, window: int, stride: int, pad: int, divisor: float
) -> Pool:
    """A pool along one axis."""

    def on_axis(value: int, neutral: int) -> Pair:
        return (neutral, value) if axis else (value, neutral)

    shape = (source.shape[0], size, source.shape[2]) if axis else (size, *source.shape[1:])
    geometry: dict[str, Any] = {"window": on_axis(window, 1), "stride": on_axis(stride, 1), "pad": on_axis(pad, 0)}
    return replace(
        layer, inputs=[source], shape=shape, divisor=divisor, dilation=on_axis(layer.dilation[axis], 1), **geometry
    )


def _shared(divisor: float, window: int) -> tuple[float, float]:
    """The divisors of a first step over `window` and of the rest. Neither is below 1, which the ALU could not hold."""
    first = min(divisor, window)
    return first, first and divisor / first


def fitted_pool(layer: Pool, context: Context) -> Pool:
    """The pool with its constants, in several steps if its window is too large for one."""
    if max(layer.window) > MAX_SIDE or math.prod(layer.window) > _MAX_AREA:
        context.note("large pool split into steps")
        source = layer.inputs[0]
        if min(layer.window) > 1:
            for axis in (1, 0):
                window = layer.window[axis]
                divisor = _shared(layer.divisor, layer.window[1])[1 - axis]
                step = _along(
                    layer, source, axis, layer.shape[axis], window, layer.stride[axis], layer.pad[axis], divisor
                )
                source = step = fitted_pool(step, context)
            return step
        axis = int(layer.window[1] > 1)
        window, count = layer.window[axis], layer.shape[axis]
        pieces = [n for n in range(MAX_SIDE, 1, -1) if window % n == 0 and (count == 1 or layer.stride[axis] % n == 0)]
        whole_axis = count == 1 and window == source.shape[axis]
        if (
            layer.pad[axis]
            or layer.dilation[axis] > 1
            or not (pieces or whole_axis)
            or layer.stride[1 - axis] > 1 < layer.shape[1 - axis]
        ):
            OVERLAPPING_KERNEL.check(window, context.target)
        piece = pieces[0] if pieces else MAX_SIDE
        divisors = _shared(layer.divisor, piece)
        first = _along(layer, source, axis, -(-source.shape[axis] // piece), piece, piece, 0, divisors[0])
        stride = max(1, layer.stride[axis] // piece)
        second = _along(layer, fitted_pool(first, context), axis, count, -(-window // piece), stride, 0, divisors[1])
        return fitted_pool(second, context)
    STRIDE.check(max(step if size > 1 else 1 for step, size in zip(layer.stride, layer.shape)), context.target)
    PAD.check(max(layer.pad), context.target)
    if layer.divisor and context.for_amd_compiler:
        require(layer.divisor == math.prod(layer.window), "its window does not divide evenly", "Use --compiler native.")
        layer.factor = amd_reciprocal(layer.window)
    elif layer.divisor:
        layer.factor = reciprocal(layer.divisor)
    return layer


def mean_of_map(x: Layer, context: Context) -> Layer:
    size = x.shape[:2]
    pool = Pool(inputs=[x], shape=(1, 1, x.shape[2]), window=size, stride=size, divisor=math.prod(size))
    return x if size == (1, 1) else fitted_pool(pool, context)


def largest_of(layers: Sequence[Layer]) -> Layer:
    """Element by element, and exact in int8: their rows are laid one below the other, for a max pool."""
    (height, width, channels), window = layers[0].shape, (len(layers), 1)
    rows = Reshape.of(Concat.of(list(layers), 1), (height * len(layers), width, channels))
    return Pool(inputs=[rows], shape=layers[0].shape, window=window, stride=window) if layers[1:] else layers[0]


def adaptive_windows(size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where PyTorch's adaptive windows start, and their lengths."""
    starts = np.arange(count) * size // count
    return starts, -(-np.arange(1, count + 1) * size // count) - starts


def _tiled(source: Layer, window: Pair, divisor: float, context: Context) -> Layer:
    """Windows that neither overlap nor leave gaps."""
    shape = (source.shape[0] // window[0], source.shape[1] // window[1], source.shape[2])
    layer = Pool(inputs=[source], shape=shape, window=window, stride=window, divisor=divisor)
    return source if window == (1, 1) else fitted_pool(layer, context)


def _reduced_window(layout: Layout, dims: tuple[int, ...], axes: set[int]) -> Pair | None:
    """The pixels that go into one, if they are neighbours: as all the rows of one frame are."""
    marked = np.arange(math.prod(size for axis, size in enumerate(dims) if axis not in {*axes, layout.order[-1]}))
    kept = [1 if axis in axes else dims[axis] for axis in layout.order[:-1]]
    if layout.shape[2] != dims[layout.order[-1]]:
        shape = layout.broadcast(dims, tuple(1 if axis in axes else size for axis, size in enumerate(dims)))
        fits = shape and shape[2] == layout.shape[2]
        return (layout.shape[0] // shape[0], layout.shape[1] // shape[1]) if shape and fits else None
    pixels = np.broadcast_to(marked.reshape(kept), [dims[axis] for axis in layout.order[:-1]]).reshape(layout.shape[:2])
    rows, columns = int((pixels[:, 0] == 0).sum()), int((pixels[0] == 0).sum())
    even = len(marked) * rows * columns == pixels.size and not pixels.shape[1] % columns
    tiles = marked.reshape(-1, pixels.shape[1] // columns) if even and not pixels.shape[0] % rows else None
    return (
        (rows, columns)
        if tiles is not None and np.array_equal(tiles.repeat(rows, 0).repeat(columns, 1), pixels)
        else None
    )


@lowers("mean", "sum", "max")
def reduction(node: Node, context: Context) -> Placed:
    """Over rows, columns, channels or several of them."""
    x = node.args[0]
    rank = len(x.shape)
    axes = {axis % rank for axis in node.attrs["axis"] or range(rank)}
    layout = context.layout(x)
    mixes_channels = layout.order[-1] in axes and x.shape[layout.order[-1]] > 1
    if mixes_channels and context.placed(x):
        layout = Layout.channels_at(layout.order[-1], x.shape)
    elif mixes_channels:
        require(len(axes) < rank, "it reduces the whole tensor", "Name the axes to keep.")
        axis = max(set(range(rank)) - axes, key=lambda axis: (x.shape[axis] > 1, axis))
        layout, mixes_channels = Layout.channels_at(axis, x.shape), False
    window = _reduced_window(layout, x.shape, axes)
    require(window, f"axes {sorted(axes)} are not the rows or columns of a map", "Pool in NCHW.")
    assert window is not None
    divisor = {"mean": math.prod(window), "sum": 1, "max": 0}[node.op]
    layer = _tiled(context.take(x, layout), window, divisor, context)
    if mixes_channels:
        layer = over_channels(node, layer, context, lambda pixels, count: _tiled(pixels, (1, count), 0, context))
    kept = [axis for axis in range(rank) if node.attrs["keepdims"] or axis not in axes]
    return Placed(layer, tuple(kept.index(axis) for axis in layout.order if axis in kept))


def _site_pool(
    site: Site, window: tuple[int, int], stride: tuple[int, int], pad: tuple[int, int], average: bool, shape: Shape
) -> Pool:
    source = site.image
    OVERLAPPING_KERNEL.check(max(window), site.target)
    STRIDE.check(max(stride), site.target)
    PAD.check(max(pad), site.target)
    layer = Pool(inputs=[source], shape=shape, window=window, stride=stride, pad=pad)
    if min(*window, *stride) < 1 or min(pad) < 0 or shape[2] != source.shape[2] or max(layer.overhang) > 256:
        raise ValueError(f"the window of {site.op.name!r} does not match its tensors")
    if average:
        multiplier, shift = site.attrs.get("offload_factor") or amd_reciprocal(window)
        layer.divisor, layer.factor = math.prod(window), (multiplier, shift)
    return layer


@reads("maxpool2d", "pool")
@reads("avgpool2d", takes_gain=True)
def _read_pool(site: Site) -> Layer:
    size = site.image.shape[:2]
    window = size if site.attrs.get("global") else height_first(site.attrs["kernel"])
    stride, average = height_first(site.attrs["stride"]), site.op.type == "avgpool2d" or site.attrs.get("type") == "AVG"
    pad = site.near_pad(size, [k - 1 for k in window], stride, site.shape)
    layer = _site_pool(site, window, stride, pad, average, site.shape)
    if average and any(layer.pad + layer.far_pad) and not site.attrs.get("count_include_pad", True):
        site.warn("the DPU counts padding in an average, as with AMD's compiler")
    return layer


@reads("reduction_max", "argmax")
@reads("reduction_mean", takes_gain=True)
def _read_reduction(site: Site) -> Layer:
    source, axes = site.image, {axis % 4 for axis in np.ravel(site.attrs["axis"]).tolist()}
    height, width, channels = source.shape
    layer: Layer
    if axes == {3} and "mean" not in site.op.type:
        layer = ChannelMax(inputs=[source], shape=(height, width, 1), index="argmax" in site.op.type)
        layer.check_limits(site.target)
    else:
        require(axes <= {1, 2} and "argmax" not in site.op.type, f"axes {sorted(axes)} are not rows and columns", KEEP)
        window = (height if 1 in axes else 1, width if 2 in axes else 1)
        layer = _site_pool(
            site, window, (1, 1), (0, 0), "mean" in site.op.type, (height // window[0], width // window[1], channels)
        )
    layer.fix = site.fix
    return Reshape.of(layer, site.shape)
