"""A class for each pixel: a coloured mask, and mean IoU."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.data.datasets import Dataset, open_dataset
from vitis_offload.data.masks import Masks
from vitis_offload.data.samples import Sample
from vitis_offload.measure.metrics import IGNORED, MeanIou
from vitis_offload.media.images import coloured, stretched
from vitis_offload.runtime.tasks.raw import Outputs, Task

_SMALLEST_MASK = 8
_COLOURS = coloured(np.arange(IGNORED + 1))[:, ::-1]


def predicted_mask(output: np.ndarray) -> np.ndarray:
    if output.dtype.kind != "f":
        return output.reshape(output.shape[-2:]).astype(np.int64)
    if output.shape[1] > 1:
        return output[0].argmax(0)
    is_probability = output.min() >= 0 and output.max() <= 1  # or else a logit
    return (output[0, 0] > (0.5 if is_probability else 0)).astype(np.int64)


class Segment(Task):
    name, needs = "segment", "a map of shape (1, classes, rows, columns)"
    picture_key, picture_ending = "mask", "_mask.png"

    @staticmethod
    def fits(spec: TensorSpec) -> bool:
        shape, ranks = spec.shape, (4,) if spec.dtype.startswith("float") else (3, 4)
        return len(shape) in ranks and shape[0] == 1 and min(shape[-2:]) >= _SMALLEST_MASK and shape[-3] <= IGNORED

    def decisions(self, output: np.ndarray) -> np.ndarray:
        return output.argmax(1) if output.dtype.kind == "f" and output.shape[1] > 1 else output

    def result(self, outputs: Outputs, size: tuple[int, ...] | None) -> np.ndarray:
        """The class of each of the frame's pixels. With a crop, only of what the model saw, at the output's size."""
        mask = self.without_padding(predicted_mask(outputs[0]), size)
        return stretched(mask, size) if size and self.manifest.preprocessing.crop is None else mask

    def picture(self, result: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return _COLOURS[np.clip(result, 0, IGNORED)]

    def _truth(self, photo: str) -> np.ndarray:
        """The mask, cropped as the image is."""
        mask, steps = self.masks.read(photo), self.manifest.preprocessing
        if steps.crop is None:
            return mask
        (height, rows), (width, columns) = steps.geometry(mask.shape, self.manifest.inputs[0].shape[-2:])
        return stretched(mask, (height, width))[rows.start : rows.stop, columns.start : columns.stop]

    def open(self, path: Path, images: Path | None) -> Dataset:
        data = open_dataset(path, None, self.manifest.classes)
        self.scored_as = "segmentation" if data.masks else ""
        self.masks = Masks(data.masks, max(2, self.spec.shape[1]) if self.spec.dtype.startswith("float") else IGNORED)
        return self.checked(data)

    def add(self, sample: Sample, outputs: Mapping[str, Outputs]) -> None:
        if self.scored_as:
            truth = self._truth(sample.name)
            for name, values in outputs.items():
                mask = self.without_padding(predicted_mask(values[0]), sample.image_size)
                self.totals.setdefault(name, MeanIou()).add(stretched(mask, truth.shape), truth)
