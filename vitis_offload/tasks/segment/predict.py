"""The class of each of the frame's pixels. With a crop, only of what the model saw, at the output's size."""

from __future__ import annotations

from typing import Any

import numpy as np

from vitis_offload.media.frames import AnyFrame
from vitis_offload.media.images import stretched
from vitis_offload.tasks.raw import predict

_SMALLEST_MASK, MOST_CLASSES = 8, 255


class Task(predict.Task):
    name, needs = "segment", "a map of shape (1, classes, rows, columns)"

    def fits(self) -> bool:
        spec = self.spec
        shape, (ranks, most) = spec.shape, ((4,), MOST_CLASSES) if spec.dtype.startswith("float") else ((3, 4), 1)
        return len(shape) in ranks and shape[0] == 1 and min(shape[-2:]) >= _SMALLEST_MASK and shape[-3] <= most

    def _classes(self, output: np.ndarray) -> np.ndarray:
        if output.dtype.kind != "f":
            return output.reshape(output.shape[-2:]).astype(np.int64)
        if output.shape[1] > 1:
            return output[0].argmax(0)
        threshold = self.manifest.mask_threshold
        if threshold is None:  # a bundle from before it was stored
            threshold = 0.5 if output.min() >= 0 and output.max() <= 1 else 0
        return (output[0, 0] > threshold).astype(np.int64)

    def decode(self, outputs: predict.Outputs, frame: AnyFrame | None = None, options: Any = None) -> np.ndarray:
        mask = self.without_padding(self._classes(self.first(outputs)), frame)
        return mask if frame is None or self.manifest.preprocessing.crop else stretched(mask, frame.shape[:2])
