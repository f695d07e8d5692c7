"""Parts of a frame, by c/src/vision/regions.hpp."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import Structure, byref, c_double, c_float, c_int32
from typing import Any

import numpy as np

from vitis_offload.media.fitting import for_the_core
from vitis_offload.media.frames import AnyFrame, JpegFrame
from vitis_offload.vision_core import core, pointer


class _Given(Structure):  # an offload_region
    _fields_ = (("point_count", c_int32), ("points", c_float * 10), ("margin", c_float))


class _Region(Structure):
    _fields_ = (("size", c_int32 * 2), ("frame", c_int32 * 2), ("is_upright", c_int32), ("to_frame", c_double * 9))


class Region:
    """`points` are rows of x and y: a box's two corners, any four corners, or a face's five points."""

    def __init__(self, points: np.ndarray, margin: float, frame: Sequence[int], model: Sequence[int]) -> None:
        given, self._region = _Given(len(points), tuple(points.ravel().tolist()), margin), _Region()
        core().vision_region(byref(given), *frame[:2], *model, byref(self._region))
        self.size, self.frame_size = tuple(self._region.size), tuple(frame[:2])
        self.is_empty = not self.size[0]

    def cut(self, frame: AnyFrame) -> np.ndarray:
        """In BGR. A box of an array is a view of it, so that its pixels are read only as they are resized."""
        frame, (rows, columns) = frame.decoded() if isinstance(frame, JpegFrame) else frame, self.size
        if self._region.is_upright and isinstance(frame, np.ndarray):
            return frame[int(self._region.to_frame[5]) :, int(self._region.to_frame[2]) :][:rows, :columns]
        pixels = np.empty((rows, columns, 3), np.uint8)
        core().vision_cut(byref(for_the_core(frame)), byref(self._region), pointer(pixels))
        return pixels

    def _placed(self, function: Any, values: np.ndarray, *step: int) -> np.ndarray:
        values = np.array(values, np.float32, order="C")
        function(byref(self._region), pointer(values), values.size // values.shape[-1], *step)
        return values

    def points(self, points: np.ndarray) -> np.ndarray:
        """In the frame's pixels, as are the others. The last axis starts with x and y."""
        return self._placed(core().vision_place_points, points, points.shape[-1])

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        return self._placed(core().vision_place_boxes, boxes, 4)

    def rotated(self, angles: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._placed(core().vision_place_rotated, np.column_stack([angles, corners.reshape(-1, 8)]))
        return rows[:, 0], rows[:, 1:].reshape(-1, 4, 2)

    def corners(self) -> np.ndarray:
        rows, columns = self.size
        return self.points(np.array([[0, 0], [columns, 0], [columns, rows], [0, rows]]))

    def paste(self, values: np.ndarray, frame_map: np.ndarray, seen: tuple[Any, Any] | None = None) -> None:
        """With `seen`, a placement and an input's size, the values are only of what that input holds."""
        values = np.ascontiguousarray(values, frame_map.dtype)
        assert frame_map.shape == self.frame_size and frame_map.flags.c_contiguous and values.ndim == 2
        window = [pointer(np.array(numbers, np.int32)) for numbers in seen] if seen else [None, None]
        core().vision_place_map(
            byref(self._region), pointer(values), *values.shape, values.itemsize, *window, pointer(frame_map)
        )
