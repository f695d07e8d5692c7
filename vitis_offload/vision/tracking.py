"""Ids that last from frame to frame, by c/src/vision/tracker.hpp."""

from __future__ import annotations

from ctypes import c_float

import numpy as np

from vitis_offload.vision_core import core, pointer

_BOX = np.dtype([("corners", np.float32, 4), ("score", np.float32), ("class", np.int32)])  # an offload_box


def lowest_score(conf: float) -> float:
    """What to detect at: a box that falls short of `conf` starts no track, but may continue one."""
    core().vision_tracker_floor.restype = c_float
    return core().vision_tracker_floor(c_float(conf))


class Tracker:
    """For one stream, whose frames it must be given in order."""

    def __init__(self) -> None:
        self._state = np.zeros(core().vision_tracker_bytes() // 8 + 1, np.int64)

    def ids(self, boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, conf: float) -> np.ndarray:
        """For each of the next frame's boxes; 0 for one that is in no track."""
        rows, ids = np.empty(len(scores), _BOX), np.empty(len(scores), np.int32)
        rows["corners"], rows["score"], rows["class"] = boxes, scores, classes
        core().vision_track(pointer(self._state), pointer(rows), len(rows), c_float(conf), pointer(ids))
        return ids.astype(int)
