"""Decoding and suppression. The structures are those of c/src/vision/core.hpp."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import Structure, byref, c_char_p, c_float, c_int32, c_void_p, cast
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.bundle.detection import Detection, Grid
from vitis_offload.bundle.manifest import port_map
from vitis_offload.dpu.program import Port
from vitis_offload.errors import OffloadError
from vitis_offload.vision.library import core

_OUT_OF_MEMORY = -3
_BOX = np.dtype([("boxes", np.float32, 4), ("scores", np.float32), ("classes", np.int32)])


class Selection(NamedTuple):
    conf: float = 0.25  # a box's score must be over this
    iou: float = 0.45  # a box is dropped if it overlaps a better one of its class by more than this
    most: int = 300
    every_class: bool = False  # a box may come once for each class that passes, and not only for its best

    def checked(self) -> Selection:
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not isinstance(value, (int, float, np.floating)) or not 0 <= value <= 1:
                raise OffloadError(f"{name} must be a number from 0 to 1, not {value!r}.")
        return self


def _structure(*members: Any) -> Any:
    """It is filled by position, so its members need no names of their own."""
    return type("Structure", (Structure,), {"_fields_": [(f"m{at}", kind) for at, kind in enumerate(members)]})


_Tensor = _structure(c_void_p, c_void_p, c_void_p, c_int32, c_int32 * 4)
_Grid = _structure(c_int32, c_int32, c_float * 2, c_float * 2, c_int32, c_int32, *[c_int32 * 4] * 3)
_Detector = _structure(c_char_p, c_int32, c_int32, c_int32, c_void_p, c_int32)
_Outputs = _structure(c_void_p, c_int32)
_Selection = _structure(c_float, c_float, c_int32, c_int32)


def _grid(grid: Grid) -> Any:
    return _Grid(*(() if value is None else value for value in astuple(grid)))


class Decoder:
    """Reads a detector's own outputs, or the int8 of its last subgraph's `ports`. Threads may share it."""

    def __init__(self, detection: Detection, size: tuple[int, ...], ports: Sequence[Port] = ()) -> None:
        self._detection, self._maps = detection, list(map(port_map, ports))
        grids = (_Grid * len(detection.grids))(*map(_grid, detection.grids))
        self._detector = _Detector(detection.head.encode(), detection.classes, *size, cast(grids, c_void_p), len(grids))

    def _call(self, function: Any, outputs: Sequence[np.ndarray], *arguments: Any) -> int:
        integers = outputs[0].dtype == np.int8
        arrays = [np.ascontiguousarray(y, np.int8 if integers else np.float32) for y in outputs]
        tensors = (_Tensor * len(arrays))()
        for at, y in enumerate(arrays):
            step, offset = (x.ctypes.data for x in self._maps[at]) if integers else (None, None)
            tensors[at] = _Tensor(y.ctypes.data, step, offset, y.ndim, y.shape[:4])
        count = function(byref(self._detector), byref(_Outputs(cast(tensors, c_void_p), len(arrays))), *arguments)
        if count == _OUT_OF_MEMORY:
            raise MemoryError
        if count < 0:
            raise OffloadError(f"The manifest is damaged: the outputs do not fit the head {self._detection.head}.")
        return count

    def detect(
        self, outputs: Sequence[np.ndarray], selection: Selection, placement: Sequence[tuple[int, int, int]]
    ) -> dict[str, np.ndarray]:
        """For rows and then columns, `placement` has the frame's size, its size in the input, and where it starts."""
        boxes, places = np.empty(selection.most, _BOX), np.array(placement, np.int32)
        arguments = byref(_Selection(*selection)), places.ctypes, boxes.ctypes
        boxes = boxes[: self._call(core().vision_detect, outputs, *arguments)]
        return {name: boxes[name].astype(int if name == "classes" else np.float32) for name in _BOX.names or ()}

    def rows(self, outputs: Sequence[np.ndarray], count: int) -> np.ndarray:
        """The first rows that the model proposes: centre, size and every score. NaN where there is none."""
        rows = np.full((count, 4 + self._detection.classes), np.nan, np.float32)
        self._call(core().vision_rows, outputs, rows.ctypes, count)
        return rows
