"""`boxes` has a row of x0, y0, x1, y1 for each object, in the frame's pixels.

A model may add `masks`, `keypoints`, or `corners` and `angles`.
"""

from __future__ import annotations

import difflib
import numbers
import re
from functools import cached_property
from typing import Any

import numpy as np

from vitis_offload.bundle.detection import MOST_BOXES, Detection
from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import AnyFrame
from vitis_offload.tasks.raw import predict
from vitis_offload.tasks.result import Deferred, Result
from vitis_offload.vision.detecting import Decoder, Selection
from vitis_offload.vision.tracking import Tracker, lowest_score


class Task(predict.Task):
    name, takes_options = "detect", True

    @property
    def detection(self) -> Detection:
        assert self.manifest.detection is not None
        return self.manifest.detection

    @property
    def reads_int8(self) -> bool:
        return self.detection.reads_int8

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.detection, self.size, self.manifest.subgraphs[-1].outputs if self.reads_int8 else ())

    def _class_number(self, named: Any) -> int:
        names, count = self.manifest.classes, self.detection.classes
        if isinstance(named, str) and named in names:
            return names.index(named)
        if not re.fullmatch(r"\d{1,9}", str(named)) or int(named) >= count:
            close = difflib.get_close_matches(str(named), names, 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise OffloadError(f"The model has no class {named!r}. Give a name, or a number under {count}.{hint}")
        return int(named)

    def options(self, **given: Any) -> Selection:
        """What is not given, or is None, is the bundle's own default."""
        own = self.detection.defaults
        selection = Selection(own.conf, own.iou, own.max_det, agnostic=own.agnostic)
        selection = selection._replace(**{name: value for name, value in given.items() if value is not None})
        for name, value in (("conf", selection.conf), ("iou", selection.iou)):
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
                raise OffloadError(f"{name} must be a number from 0 to 1, not {value!r}.")
        if not isinstance(selection.max_det, numbers.Integral) or not 0 < selection.max_det <= MOST_BOXES:
            raise OffloadError(f"max_det must be a whole number from 1 to {MOST_BOXES}, not {selection.max_det!r}.")
        named: Any = selection.classes
        if named is not None:
            named = list(
                map(self._class_number, named if np.iterable(named) and not isinstance(named, str) else [named])
            )
        return selection._replace(agnostic=bool(selection.agnostic), classes=named)

    def tracker(self) -> Tracker:
        return Tracker()

    def options_to_track(self, options: Selection) -> Selection:
        return options._replace(conf=lowest_score(options.conf))

    def followed(self, found: Result, tracker: Tracker, options: Selection) -> Result:
        found.fields["ids"] = tracker.ids(found.boxes, found.scores, found.classes, options.conf)
        return found[found.ids > 0]

    def decode(self, outputs: predict.Outputs, frame: AnyFrame | None = None, options: Any = None) -> Result:
        placement = self.placement(frame)
        found, extras = self._decoder.detect(outputs, options or self.options(), placement)
        fields: dict[str, Any] = {**found, "names": self.names(found["classes"])}
        if self.detection.extra == "masks":
            boxes = found["boxes"].copy()  # the caller may move its own before it asks for a mask

            def fill(row: int, mask: np.ndarray) -> None:
                self._decoder.fill_mask(outputs, placement, boxes[row], extras[row], mask)

            fields["masks"] = Deferred(np.arange(len(boxes)), tuple(before for before, *_ in placement), fill)
        elif self.detection.extra == "keypoints":
            fields["keypoints"] = extras.reshape(-1, self.detection.extra_shape[0], 3)
        elif self.detection.extra == "angle":
            fields |= {"corners": extras[:, 1:].reshape(-1, 4, 2), "angles": extras[:, 0]}
        return Result(frame, **fields)
