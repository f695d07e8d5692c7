"""Any task's answer for a part of a frame, in the frame's pixels."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.preprocess import image_size
from vitis_offload.tasks.raw.predict import Task
from vitis_offload.tasks.result import Deferred, Result
from vitis_offload.vision.regions import Region

_FACE_POINTS, _WIDEST_MARGIN = 5, 10


def maps_the_frame(task: Task) -> bool:
    """Whether its answer has a value for each of the frame's pixels."""
    return task.name in ("segment", "depth")


def outlines(regions: Any) -> np.ndarray:
    """For each region, rows of x and y. A result gives its corners, its faces' points, or else its boxes."""
    if isinstance(regions, Result) and "boxes" in regions.fields:
        has_faces = regions.keypoints is not None and regions.keypoints.shape[1] == _FACE_POINTS
        regions = regions.keypoints if has_faces else regions.boxes if regions.corners is None else regions.corners
    try:
        values = np.asarray(None if isinstance(regions, Result) else regions, np.float32)
    except (TypeError, ValueError):
        values = np.empty((), np.float32)
    if values.shape in ((4,), (4, 2), (5, 2), (5, 3)):  # just one
        values = values[None]
    if values.shape[1:] == (4,) or values.shape[:1] == (0,):
        return values.reshape(-1, 2, 2)
    if values.shape[1:] not in ((4, 2), (5, 2), (5, 3)):
        raise OffloadError(
            "`regions` is a detector's result, or an array: (n, 4) for boxes of x0, y0, x1, y1, (n, 4, 2) for corners, "
            f"or (n, 5, 2) for faces. This is {f'of shape {values.shape}' if values.ndim else 'none of them'}."
        )
    return values[:, :, :2]


def checked_margin(margin: Any) -> float:
    if not isinstance(margin, numbers.Real) or not 0 <= float(margin) <= _WIDEST_MARGIN:
        raise OffloadError(
            f"The margin is the share of a region's size to add on each side, such as 0.1. It runs from 0 to "
            f"{_WIDEST_MARGIN}, and is not {margin!r:.40}."
        )
    return float(margin)


def _over_the_frame(values: np.ndarray, region: Region, task: Task) -> np.ndarray:
    """Elsewhere a class is 0, and a number is NaN."""
    whole = np.zeros(region.frame_size, values.dtype)
    if values.dtype.kind == "f":
        whole.fill(np.nan)
    if not region.is_empty:
        steps, size = task.manifest.preprocessing, image_size(task.manifest.inputs[0].shape)
        is_cropped = steps.crop and task.name == "segment"  # its mask is then only of what the model saw
        region.paste(values, whole, (steps.placement(region.size, size), size) if is_cropped else None)
    return whole.view(type(values))


def placed(answer: Any, region: Region, task: Task) -> Any:
    """`answer` is for what was cut out."""
    if maps_the_frame(task):
        return _over_the_frame(answer, region, task)
    fields = answer.fields if isinstance(answer, Result) else {}
    if "boxes" in fields:
        fields["boxes"] = region.boxes(fields["boxes"])
    if "keypoints" in fields:
        fields["keypoints"] = region.points(fields["keypoints"])
    if "angles" in fields:
        fields["angles"], fields["corners"] = region.rotated(fields["angles"], fields["corners"])
    elif "corners" in fields:
        fields["corners"] = region.points(fields["corners"])
    if (masks := fields.get("masks")) is not None:
        rows = np.arange(len(masks))
        fields["masks"] = Deferred(rows, region.frame_size, lambda row, mask: region.paste(masks[row], mask))
    return answer


def _emptied(answer: Any) -> Any:
    if dataclasses.is_dataclass(answer) and not isinstance(answer, type):
        return dataclasses.replace(answer, **_emptied(vars(answer)))
    if isinstance(answer, dict):
        return {name: _emptied(part) for name, part in answer.items()}
    if isinstance(answer, (tuple, list)):
        return type(answer)(map(_emptied, answer))
    return answer if answer is None else (answer if isinstance(answer, Result) else np.atleast_1d(answer))[:0]


def nothing(region: Region, task: Task, options: Any) -> Any:
    """For a region with no pixels: the task's own kind of answer, with no rows."""
    blank = task.decode([np.zeros(spec.shape, spec.dtype) for spec in task.manifest.outputs], None, options)
    return placed(_emptied(blank), region, task)
