"""Decoding, suppression and masks. The structures are those of c/src/vision/core.hpp."""

from __future__ import annotations

import math
from collections.abc import Sequence
from ctypes import Structure, byref, c_char_p, c_float, c_int32, c_void_p, cast
from dataclasses import astuple
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.bundle.detection import EXTRAS, Detection, Grid
from vitis_offload.bundle.manifest import port_map
from vitis_offload.dpu.program import Port
from vitis_offload.errors import OffloadError
from vitis_offload.vision_core import core, pointer

_OUT_OF_MEMORY = -3
_BOX = np.dtype([("boxes", np.float32, 4), ("scores", np.float32), ("classes", np.int32)])
# For rows and then columns: the frame's size, its size in the input, and where it starts there.
Placement = Sequence[tuple[int, int, int]]


class Selection(NamedTuple):
    conf: float = 0.25  # a box's score must be over this
    iou: float = 0.45  # a box is dropped if it overlaps a better one of its class by more than this
    max_det: int = 300
    every_class: bool = False  # a box may come once for each class that passes, and not only for its best
    agnostic: bool = False  # a box suppresses those of other classes too
    classes: Sequence[int] | None = None  # the only ones that are wanted


def _structure(*members: Any) -> Any:
    """It is filled by position, so its members need no names of their own."""
    return type("Structure", (Structure,), {"_fields_": [(f"m{at}", kind) for at, kind in enumerate(members)]})


_Field = c_int32 * 6
_Tensor = _structure(c_void_p, c_void_p, c_void_p, c_int32, c_int32 * 4)
_Grid = _structure(
    c_int32, c_int32, c_float * 2, c_float * 2, c_int32, c_int32, *[_Field] * 4, c_int32, c_int32, c_float
)
_Program = _structure(*[c_int32] * 7, *[c_void_p] * 4)
_ARRAY = c_void_p, c_int32  # and its length
_Detector = _structure(
    c_char_p, *[c_int32] * 3, c_void_p, *[c_int32] * 4, _Field, c_void_p, *_ARRAY * 2, *[c_int32] * 3, *_ARRAY * 2
)
_Outputs = _structure(c_void_p, c_int32)
_Selection = _structure(c_float, c_float, c_int32, c_int32, c_int32, c_void_p)


def _grids(grids: Sequence[Grid]) -> tuple[Any, int]:
    made = (_Grid(*(() if value is None else value for value in astuple(grid))) for grid in grids)
    return cast((_Grid * len(grids))(*made), c_void_p), len(grids)


def _shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """In at most four axes, with as many elements."""
    return shape if len(shape) < 5 else (*shape[:3], math.prod(shape[3:]))


class Decoder:
    """Reads a detector's own outputs, or the int8 of its last subgraph's `ports`. Threads may share it."""

    def __init__(self, detection: Detection, size: tuple[int, ...], ports: Sequence[Port] = ()) -> None:
        self._detection, self._maps = detection, list(map(port_map, ports))
        lists = detection.prototype_table, detection.bins, detection.shifts
        self._table, self._bins, self._shifts = (np.array(values, np.float32) for values in lists)
        self._code = [
            [np.array(part, kind) for part, kind in zip((x.steps, x.numbers, x.results, x.gates), "ifii")]
            for x in detection.programs
        ]
        programs = [
            _Program(x.cells, x.first_row, x.row_step, *(part.size for part in code), *(p.ctypes.data for p in code))
            for x, code in zip(detection.programs, self._code)
        ]
        self._detector = _Detector(
            detection.head.encode(),
            detection.classes,
            *size,
            *_grids(detection.grids),
            EXTRAS.index(detection.extra),
            detection.extra_count,
            detection.extra_shape[-1] if detection.extra else 0,
            astuple(detection.prototypes) if detection.prototypes else (),
            self._table.ctypes.data if detection.prototype_table else None,
            self._bins.ctypes.data,
            len(self._bins),
            self._shifts.ctypes.data,
            len(self._shifts),
            detection.corners,
            detection.boxes_in_fractions,
            detection.points_in_fractions,
            *_grids(detection.maps),
            cast((_Program * len(programs))(*programs), c_void_p),
            len(programs),
        )

    def _call(self, function: Any, outputs: Sequence[np.ndarray], *arguments: Any) -> int:
        integers = outputs[0].dtype == np.int8
        arrays = [np.ascontiguousarray(y, np.int8 if integers else np.float32) for y in outputs]
        tensors = (_Tensor * len(arrays))()
        for at, y in enumerate(arrays):
            step, offset = (x.ctypes.data for x in self._maps[at]) if integers else (None, None)
            tensors[at] = _Tensor(y.ctypes.data, step, offset, y.ndim, _shape(y.shape))
        count = function(byref(self._detector), byref(_Outputs(cast(tensors, c_void_p), len(arrays))), *arguments)
        if count == _OUT_OF_MEMORY:
            raise MemoryError
        if count < 0:
            raise OffloadError(f"The manifest is damaged: the outputs do not fit the head {self._detection.head}.")
        return count

    def detect(
        self, outputs: Sequence[np.ndarray], selection: Selection, placement: Placement
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The boxes, scores and classes; and each box's extra values, as `vision_extra_values` tells of them."""
        boxes, places = np.empty(selection.max_det, _BOX), np.array(placement, np.int32)
        extras = np.empty((selection.max_det, core().vision_extra_values(byref(self._detector))), np.float32)
        wanted = None if selection.classes is None else np.isin(np.arange(self._detection.classes), selection.classes)
        chosen = _Selection(*selection[:5], None if wanted is None else wanted.ctypes.data)
        count = self._call(
            core().vision_detect, outputs, byref(chosen), pointer(places), pointer(boxes), pointer(extras)
        )
        kinds = {"boxes": np.float32, "scores": np.float32, "classes": np.int64}
        return {name: boxes[name][:count].astype(kind) for name, kind in kinds.items()}, extras[:count].copy()

    def fill_mask(
        self,
        outputs: Sequence[np.ndarray],
        placement: Placement,
        box: np.ndarray,
        weights: np.ndarray,
        mask: np.ndarray,
    ) -> None:
        """`mask` is dense, of the frame's size, and all false so far."""
        places, corners = np.array(placement, np.int32), np.zeros(1, _BOX)
        corners["boxes"] = box
        self._call(core().vision_mask, outputs, pointer(places), pointer(corners), pointer(weights), pointer(mask))

    def rows(self, outputs: Sequence[np.ndarray], count: int) -> np.ndarray:
        """The first rows that the model proposes: centre, size, every score, and the extras. NaN where it has none."""
        rows = np.full((count, 4 + self._detection.classes + self._detection.extra_count), np.nan, np.float32)
        self._call(core().vision_rows, outputs, pointer(rows), count)
        return rows
