"""`boxes` has a row of x0, y0, x1, y1 for each object, in the frame's pixels."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from vitis_offload.bundle.detection import Detection
from vitis_offload.media.preprocess import image_size
from vitis_offload.tasks.raw import predict
from vitis_offload.tasks.result import Result
from vitis_offload.vision.detecting import Decoder, Selection


class Task(predict.Task):
    name, takes_options = "detect", True

    @property
    def detection(self) -> Detection:
        assert self.manifest.detection is not None
        return self.manifest.detection

    @property
    def reads_int8(self) -> bool:
        return bool(self.detection.grids)

    @cached_property
    def _size(self) -> tuple[int, ...]:
        return image_size(self.manifest.inputs[0].shape)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.detection, self._size, self.manifest.subgraphs[-1].outputs if self.reads_int8 else ())

    def options(self, **given: Any) -> Selection:
        return Selection(**given).checked()

    def decode(self, outputs: predict.Outputs, frame: np.ndarray | None = None, options: Any = None) -> Result:
        before = self._size if frame is None else frame.shape[:2]
        geometry = self.manifest.preprocessing.geometry(before, self._size)
        placement = [(old, new, -kept.start) for old, (new, kept) in zip(before, geometry)]
        if frame is None:
            placement = [(size, size, 0) for size in self._size]
        fields = self._decoder.detect(outputs, options or self.options(), placement)
        return Result(frame, **fields, names=self.names(fields["classes"]))
