"""Resizing, nearest or bilinear, by any ratio."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vitis_offload.graph.layer import Layer, ancestors
from vitis_offload.graph.source import Node, is_heavy
from vitis_offload.ops.arithmetic.conv import Conv, unit_conv
from vitis_offload.ops.arithmetic.elementwise import Add, Mul
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import (
    BetterOnCpu,
    Context,
    Placed,
    Unsupported,
    image,
    lowers,
    recognises,
    require,
)
from vitis_offload.ops.base.xir_reading import KEEP, Site, reads, same_fix
from vitis_offload.ops.moving.remap import Remap, runs

BILINEAR_FACTORS = (2, 4)  # whose weights are exact in 8 bits
_MOST_PHASES, _MOST_STRIDE = 16, 8
_CUBIC_REACH = 2  # pixels, to either side
_MOST_RUNS = 64  # of columns, each of which is a copy of its own
_SAME_WEIGHT = 2e-4  # the originals compute positions in float32
_BILINEAR = "Enlarge by a whole factor without align_corners, or use a bilinear resize."


class _Filter(NamedTuple):
    """Linear resampling along one axis, as a convolution on the pixels in `table`."""

    table: np.ndarray
    outputs: int
    taps: np.ndarray
    upsample: int = 1
    stride: int = 1
    pad: int = 0


def _unchanged(size: int) -> _Filter:
    return _Filter(np.arange(size), size, np.ones(1))


def _enlarging(size: int, count: int, factor: int, centred: bool) -> _Filter:
    """The edges are repeated."""
    pad = factor // 2 - 1 if centred else 0
    taps = 1 - np.abs(np.arange(2 * factor) - pad - ((factor + 1) / 2 if centred else factor)) / factor
    return _Filter(np.arange(-1, size + 1).clip(0, size - 1), count, taps.clip(0), factor, pad=pad)


def _periodic(at: np.ndarray, size: int) -> _Filter | None:
    """If the positions go by a whole factor, up or down."""
    outputs, step = np.arange(len(at)), round(float(at[-1] - at[0]) / max(1, len(at) - 1))
    if not (at % 1).any():
        return _Filter(at.astype(int), len(at), np.ones(1))
    if 0 < step <= _MOST_STRIDE and np.allclose(at, at[0] + outputs * step, 0, 1e-4):
        return _Filter(np.arange(int(at[0]), size), len(at), np.array([1 - at[0] % 1, at[0] % 1]), stride=step)
    for factor in range(2, _MOST_PHASES + 1):
        for centred, places in ((True, (outputs + 0.5) / factor - 0.5), (False, outputs / factor)):
            if len(at) <= factor * size and np.allclose(at, places.clip(0, size - 1), 0, 1e-4):
                return _enlarging(size, len(at), factor, centred)
    return None


def _filtered(source: Layer, rows: _Filter, columns: _Filter) -> Layer:
    picked, channels, taps = (
        Remap.of(source, rows.table, columns.table),
        source.shape[2],
        np.outer(rows.taps, columns.taps),
    )
    if taps.size == 1:
        return picked
    return Conv(
        inputs=[picked],
        shape=(rows.outputs, columns.outputs, channels),
        weights=np.tile(taps.astype(np.float32)[None, :, :, None], (channels, 1, 1, 1)),
        bias=np.zeros(channels, np.float32),
        groups=channels,
        upsample=(rows.upsample, columns.upsample),
        stride=(rows.stride, columns.stride),
        pad=(rows.pad, columns.pad),
    )


def _along(source: Layer, axis: int, own: _Filter) -> Layer:
    return _filtered(source, *(own if a == axis else _unchanged(source.shape[a]) for a in range(2)))


def _interpolated(source: Layer, axis: int, at: np.ndarray) -> Layer:
    """At any positions: the pixel before, and a constant share of the step to the next."""
    size, before = source.shape[axis], np.minimum(at.astype(int), source.shape[axis] - 2)
    require(
        not axis or len(runs(before)) <= _MOST_RUNS, "its columns follow no short pattern", "Resize by a whole factor."
    )
    steps = _along(source, axis, _Filter(np.arange(size), size - 1, np.array([-1.0, 1.0])))
    first, step = (_along(x, axis, _Filter(before, len(at), np.ones(1))) for x in (source, steps))
    shape = (1, len(at), source.shape[2]) if axis else (len(at), 1, source.shape[2])
    shares = Constant(shape=shape, data=np.repeat(at - before, shape[2]).reshape(shape).astype(np.float32))
    return Add(inputs=[first, Mul(inputs=[step, shares], shape=first.shape)], shape=first.shape)


def _is_plain_enlargement(filters: list[_Filter | None]) -> bool:
    factors = {own.upsample if own and own.pad == own.upsample // 2 - 1 else 0 for own in filters}
    return len(factors) == 1 and factors <= set(BILINEAR_FACTORS)


def _require_a_later_convolution(node: Node, context: Context) -> None:
    if not any(map(is_heavy, ancestors([node], context.users))):
        raise BetterOnCpu("no convolution comes after it, so it stays in float")


@lowers("resize")
def resize(node: Node, context: Context) -> Placed:
    """Nearest or bilinear, by any ratio.

    At the end of a model, bilinear only by 2 or 4, where the CPU is no slower, or to [retouch the photo](#retouching).
    """
    (source, order), (frames, _, height, _) = image(node.args[0], context), node.args[0].shape
    # Where each output lies in the input.
    places = (np.arange(frames)[:, None] * height + node.attrs["rows"]).ravel(), node.attrs["columns"]
    if not any((at % 1).any() for at in places):
        if source.shape[:2] == (1, 1):
            context.note("resize from 1x1 made a broadcast")
        return Placed(Remap.of(source, *places), order)
    rows, columns = filters = [_periodic(at, size) for at, size in zip(places, source.shape)]
    if not _is_plain_enlargement(filters) and node not in context.retouching:
        _require_a_later_convolution(node, context)
    if rows and columns:
        phases, stride = rows.upsample * columns.upsample, rows.stride * columns.stride
        if phases <= _MOST_PHASES and 1 in (phases, stride):
            return Placed(_filtered(source, rows, columns), order)
    for axis in (1, 0) if math.prod(node.shape) > math.prod(node.args[0].shape) else (0, 1):  # columns cost more
        own = filters[axis]
        source = _along(source, axis, own) if own else _interpolated(source, axis, places[axis])
    return Placed(source, order)


def _cubic(weights: np.ndarray) -> _Filter | None:
    """If the [output, input] matrix enlarges by a whole factor, with the same taps everywhere and repeated edges."""
    (count, size), factor = weights.shape, len(weights) // weights.shape[1]
    if count % size or not 1 < factor <= _MOST_PHASES:
        return None
    table, width = np.arange(-_CUBIC_REACH, size + _CUBIC_REACH).clip(0, size - 1), 2 * _CUBIC_REACH + 1
    # Each is [position, input], for one tap or one phase.
    shifted = np.stack([np.eye(size, dtype=np.float32)[table[tap : tap + size]] for tap in range(width)], 2)
    phases = weights.reshape(size, factor, size).swapaxes(1, 2)
    taps = np.linalg.lstsq(shifted[:width].reshape(-1, width), phases[:width].reshape(-1, factor), rcond=None)[0]
    if not np.allclose(shifted @ taps, phases, 0, _SAME_WEIGHT):
        return None
    taps = taps[:, ::-1].ravel()
    used = np.flatnonzero(np.abs(taps) > _SAME_WEIGHT / 100)
    first = min(int(used[0]), factor - 1)
    return _Filter(table, count, taps[first : used[-1] + 1], factor, pad=factor - 1 - first)


@recognises
def _with_its_filter(node: Node) -> Node | None:
    """A resample's tables are no tensors for the DPU to hold."""
    if node.op != "resample" or (build := node.build) is None:
        return None
    taps, shares = (arg.value for arg in node.args[1:])
    attrs = {"taps": taps, "shares": shares}
    return replace(node, args=node.args[:1], attrs=attrs, build=lambda x: build(x, *map(relax.const, (taps, shares))))


@lowers("resample")
def resample(node: Node, context: Context) -> Placed:
    """Bicubic enlarging by a whole factor, without `align_corners`: a fixed transposed convolution along each axis."""
    _require_a_later_convolution(node, context)
    (x,) = node.args
    axes = [axis for axis, size in enumerate(x.shape) if size != node.shape[axis]]
    require(len(x.shape) == 4 and axes in ([2], [3]), "it does not resize the rows or columns of a map", _BILINEAR)
    weights = np.zeros((node.shape[axes[0]], x.shape[axes[0]]), np.float32)
    np.put_along_axis(weights, node.attrs["taps"], node.attrs["shares"], 1)
    if (own := _cubic(weights)) is None:
        raise Unsupported("its weights do not repeat from one pixel to the next", _BILINEAR)
    (source, order), frames = image(x, context), x.shape[0]
    if axes == [3] or frames == 1:
        return Placed(_along(source, axes[0] - 2, own), order)
    pitch, starts = len(own.table) * own.upsample, np.arange(frames)[:, None]  # each frame has its own edges
    tall = own._replace(table=(starts * x.shape[2] + own.table).ravel(), outputs=(frames - 1) * pitch + own.outputs)
    kept = (starts * pitch + np.arange(own.outputs)).ravel()
    return Placed(Remap.of(_along(source, 0, tall), kept, np.arange(source.shape[1])), order)


@reads("resize", "upsample", "downsample")
def _read_resize(site: Site) -> Layer:
    source, mode = site.image, site.attrs["mode"]
    before, after = source.shape[:2], site.shape[:2]
    change = f"{mode.lower()} from {before[0]}x{before[1]} to {after[0]}x{after[1]}"
    require(not site.attrs.get("align_corners") or before == (1, 1), f"{change} has align_corners", KEEP)
    shrinks = all(b % a == 0 for a, b in zip(after, before))
    require(shrinks or all(a % b == 0 for a, b in zip(after, before)), f"{change} is not by a whole factor", KEEP)
    if shrinks and before != after and (mode != "NEAREST" or site.attrs.get("half_pixel_centers")):
        site.warn(
            f"{change} becomes plain sub-sampling, as with AMD's compiler; the quantized graph computes otherwise"
        )
    if shrinks or mode == "NEAREST" or before == (1, 1):
        return Remap.of(source, *(np.arange(a) * b // a for a, b in zip(after, before)))
    factor = after[0] // before[0]
    centred = bool(site.attrs.get("half_pixel_centers"))
    factors = BILINEAR_FACTORS if centred else (*BILINEAR_FACTORS, 8)
    require(factor in factors and after[1] == factor * before[1], f"{change} is not by one of {factors}", KEEP)
    conv = _filtered(source, *(_enlarging(size, count, factor, centred) for size, count in zip(before, after)))
    assert isinstance(conv, Conv)
    same_fix(conv.inputs[0], source)
    return unit_conv(conv)
