"""A class for each pixel: a coloured mask, and mean IoU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.runtime.datasets import Dataset
from vitis_offload.runtime.images import coloured, read_mask, stretched
from vitis_offload.runtime.manifest import TensorSpec
from vitis_offload.runtime.metrics import IGNORED, MeanIou
from vitis_offload.runtime.tasks.raw import Task

_SMALLEST_MASK = 8


def predicted_mask(output: np.ndarray) -> np.ndarray:
    if output.dtype.kind != "f":
        return output.reshape(output.shape[-2:]).astype(np.int64)
    if output.shape[1] > 1:
        return output[0].argmax(0)
    is_probability = output.min() >= 0 and output.max() <= 1  # or else a logit
    return (output[0, 0] > (0.5 if is_probability else 0)).astype(np.int64)


class Segment(Task):
    name, needs, picture_name = "segment", "a map of shape (1, classes, rows, columns)", "mask"

    @staticmethod
    def fits(spec: TensorSpec) -> bool:
        shape, ranks = spec.shape, (4,) if spec.dtype.startswith("float") else (3, 4)
        return len(shape) in ranks and shape[0] == 1 and min(shape[-2:]) >= _SMALLEST_MASK and shape[-3] <= IGNORED

    def decisions(self, output: np.ndarray) -> np.ndarray:
        return output.argmax(1) if output.dtype.kind == "f" and output.shape[1] > 1 else output

    def picture(self, output: np.ndarray, photo_size: tuple[int, ...]) -> np.ndarray:
        size = photo_size if self.manifest.preprocessing.crop is None else output.shape[-2:]
        return coloured(stretched(predicted_mask(output), size))

    def _truth(self, path: Path) -> np.ndarray:
        """The mask, cropped as the image is."""
        mask, steps = read_mask(path), self.manifest.preprocessing
        classes = max(2, self.spec.shape[1]) if self.spec.dtype.startswith("float") else IGNORED
        if self.spec.shape[1] == 1 and set(np.unique(mask)) <= {0, 255}:  # black and white, for a model with one class
            mask = mask // 255
        if (largest := mask[mask != IGNORED].max(initial=0)) >= classes:
            raise OffloadError(f"{path} holds class {largest}, and the model has {classes}. Ignored pixels are 255.")
        if steps.crop is None:
            return mask
        (height, rows), (width, columns) = steps.geometry(mask.shape, self.manifest.inputs[0].shape[-2:])
        return stretched(mask, (height, width))[rows.start : rows.stop, columns.start : columns.stop]

    def start(self, data: Dataset) -> None:
        if not data.masks:
            super().start(data)

    def add(self, data: Dataset, sample: str, outputs: Mapping[str, np.ndarray]) -> None:
        if data.masks:
            truth = self._truth(data.masks[sample])
            for name, output in outputs.items():
                self.totals.setdefault(name, MeanIou()).add(stretched(predicted_mask(output), truth.shape), truth)
