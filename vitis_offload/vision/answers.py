"""Depth maps, points and text. The structures are those of c/src/vision/answers.hpp."""

from __future__ import annotations

from ctypes import Structure, byref, c_float, c_int32, c_void_p

import numpy as np

from vitis_offload.bundle.readings import UNITS, Points, Text
from vitis_offload.vision.detecting import Placement
from vitis_offload.vision_core import core, pointer

_CHARACTER = np.dtype([("classes", np.int32), ("scores", np.float32)])


class _Floats(Structure):
    """Planes, or Landmarks, which has one number more."""

    _fields_ = (("values", c_void_p), ("numbers", c_int32 * 5))


class _Steps(Structure):
    _fields_ = (("data", c_void_p), ("step", c_float), ("numbers", c_int32 * 5))


def _view(size: tuple[int, ...], placement: Placement) -> np.ndarray:
    return np.array([*size, *placement[0], *placement[1]], np.int32)


def over_the_frame(plane: np.ndarray, size: tuple[int, ...], placement: Placement) -> np.ndarray:
    """`plane` covers an input of that size."""
    plane, view = np.ascontiguousarray(plane, np.float32), _view(size, placement)
    result = np.empty([before for before, *_ in placement], np.float32)
    if core().vision_depth(byref(_Floats(plane.ctypes.data, (1, *plane.shape))), pointer(view), pointer(result)):
        raise MemoryError
    return result


def landmarks(row: np.ndarray, points: Points, size: tuple[int, ...], placement: Placement) -> np.ndarray:
    """For each point: x, y and its score."""
    row, view = np.ascontiguousarray(row, np.float32), _view(size, placement)
    found = np.empty((row.size // points.size, 3), np.float32)
    numbers = len(found), points.size, UNITS.index(points.unit), points.y_first, points.score
    core().vision_landmarks(byref(_Floats(row.ctypes.data, numbers)), pointer(view), pointer(found))
    return found


def peaks(heatmaps: np.ndarray, points: Points, size: tuple[int, ...], placement: Placement) -> np.ndarray:
    """The same, from a plane for each point."""
    heatmaps, view = np.ascontiguousarray(heatmaps, np.float32), _view(size, placement)
    found = np.empty((len(heatmaps), 3), np.float32)
    core().vision_peaks(
        byref(_Floats(heatmaps.ctypes.data, heatmaps.shape)), points.logits, pointer(view), pointer(found)
    )
    return found


def best_path(steps: np.ndarray, text: Text, step: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """The class and the score of each character. `steps` has a row for each, in int8 if that is worth a `step`."""
    steps, found = np.ascontiguousarray(steps, np.int8 if step else np.float32), np.empty(len(steps), _CHARACTER)
    given = _Steps(steps.ctypes.data, step, (*steps.shape, False, text.blank, text.probabilities))
    found = found[: core().vision_text(byref(given), pointer(found))]
    return found["classes"].astype(np.int64), found["scores"].copy()
