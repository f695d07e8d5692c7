"""Resizing: nearest by any ratio, bilinear by 2 or 4."""

from __future__ import annotations

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.ops.conv import Conv, unit_conv
from vitis_offload.ops.patterns import Context, Placed, image, lowers, require
from vitis_offload.ops.remap import Remap
from vitis_offload.ops.xir_reading import KEEP, Site, reads, same_fix

BILINEAR_FACTORS = (2, 4)  # the weights of larger ones do not fit in 8 bits


def bilinear(source: Layer, factor: int, centred: bool = True) -> Conv:
    """Bilinear upsampling, as a depthwise transposed convolution on the map with its edges repeated."""
    height, width, channels = source.shape
    taps = 1 - np.abs(np.arange(2 * factor) - factor + 0.5 * centred) / factor
    pad = factor // 2 - 1 if centred else 0
    return Conv(
        inputs=[Remap.padding(source, (1, 1), (1, 1), "edge")],
        shape=(height * factor, width * factor, channels),
        weights=np.tile(np.outer(taps, taps).astype(np.float32)[None, :, :, None], (channels, 1, 1, 1)),
        bias=np.zeros(channels, np.float32),
        groups=channels,
        upsample=(factor, factor),
        pad=(pad, pad),
    )


@lowers("resize")
def resize(node: Node, context: Context) -> Placed:
    """Nearest by any ratio, a broadcast from 1x1, and bilinear x2 or x4 without align_corners."""
    source, order = image(node.args[0], context)
    rows, columns = node.attrs["rows"], node.attrs["columns"]  # where each output lies in the input
    if not (rows % 1).any() and not (columns % 1).any():
        if source.shape[:2] == (1, 1):
            context.note("resize from 1x1 made a broadcast")
        return Placed(Remap.of(source, rows, columns), order)
    before, after = source.shape[:2], node.shape[2:]
    way_out = (
        "Use nearest, or bilinear x2 or x4 with align_corners=False. At the end of a model it is cheap on the CPU."
    )
    change = f"{before[0]}x{before[1]} to {after[0]}x{after[1]}"
    factor = after[0] // before[0]
    whole = factor in BILINEAR_FACTORS and after == (before[0] * factor, before[1] * factor)
    require(whole, f"bilinear from {change} is x{after[0] / before[0]:.3g}, not x2 or x4 on both axes", way_out)
    centred = all(
        np.allclose(at, np.clip((np.arange(len(at)) + 0.5) / factor - 0.5, 0, size - 1), 0, 1e-4)
        for at, size in zip((rows, columns), before)
    )
    require(centred, f"bilinear from {change} aligns the corners, not the pixel centres", way_out)
    return Placed(bilinear(source, factor), order)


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
    conv = bilinear(source, factor, centred)
    same_fix(conv.inputs[0], source)
    return unit_conv(conv)
