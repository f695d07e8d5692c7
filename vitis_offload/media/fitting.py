"""From a frame to the bytes of a model's input, by c/src/vision/fit.hpp."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import Structure, byref, c_int32, c_ssize_t, c_void_p
from typing import NamedTuple

import numpy as np

from vitis_offload.media.frames import ORDERS, AnyFrame, JpegFrame, YuvFrame
from vitis_offload.vision_core import core, pointer

INTERPOLATIONS = ("bilinear", "bicubic", "opencv")


class _Frame(Structure):
    _fields_ = (("pixels", c_void_p), ("chroma", c_void_p), ("row_bytes", c_ssize_t), ("order", c_int32))


class _Fitting(Structure):
    _fields_ = (("numbers", c_int32 * 12), ("table", c_void_p))


class Fitting(NamedTuple):
    placement: Sequence[tuple[int, int, int]]  # down and across: the frame's size, its size in the input, its start
    interpolation: str
    bgr: bool = False  # the order to write
    table: np.ndarray | None = None  # a byte for each channel and level
    padding: int = 114


def for_the_core(frame: AnyFrame) -> _Frame:
    frame = frame.decoded() if isinstance(frame, JpegFrame) else frame
    pixels, order = (frame.pixels, frame.order) if isinstance(frame, YuvFrame) else (frame, "bgr")
    if order == "bgr" and pixels.strides[2] == -1:  # a view with its channels reversed needs no copy
        pixels, order = pixels[:, :, ::-1], "rgb"
    pixels = pixels if pixels[0].flags.c_contiguous else np.ascontiguousarray(pixels)
    assert pixels.dtype == np.uint8
    start, row_bytes = pixels.ctypes.data, pixels.strides[0]
    source = _Frame(start, start + frame.shape[0] * row_bytes, row_bytes, ORDERS.index(order))
    source.owner = pixels
    return source


def fit(frame: AnyFrame, fitting: Fitting, out: np.ndarray, paints_bars: bool = True) -> None:
    """`out` is dense, and ends in rows, columns and 3 bytes."""
    source, (down, across) = for_the_core(frame), fitting.placement
    assert frame.shape == (down[0], across[0], 3)
    numbers = (*out.shape[-3:-1], *down, *across, INTERPOLATIONS.index(fitting.interpolation), fitting.bgr, paints_bars)
    table = None if fitting.table is None else fitting.table.ctypes.data
    if core().vision_fit(byref(source), byref(_Fitting((*numbers, fitting.padding), table)), pointer(out)):
        raise MemoryError
