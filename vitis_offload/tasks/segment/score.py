"""Mean IoU, and pixel accuracy."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vitis_offload.data.datasets import Dataset
from vitis_offload.data.masks import IGNORED, Masks
from vitis_offload.data.samples import Sample
from vitis_offload.media.images import stretched
from vitis_offload.media.preprocess import image_size
from vitis_offload.scoring.metrics import MeanIou
from vitis_offload.tasks.raw import score
from vitis_offload.tasks.raw.predict import Outputs


class Score(score.Score):
    least_match, least_decibels, judged_outputs = 80.0, 6.0, 1

    def decisions(self, outputs: Outputs) -> np.ndarray:
        return self.task.decode(outputs)

    def match(self, expected: Outputs, actual: Outputs) -> np.ndarray:
        """Each class's intersection and union."""
        wanted, got = (self.decisions(outputs).ravel().clip(0, IGNORED) for outputs in (expected, actual))
        both, one, other = (np.bincount(x, minlength=IGNORED + 1) for x in (wanted[wanted == got], wanted, got))
        return np.array([both, one + other - both])

    def _truth(self, photo: str) -> np.ndarray:
        """The mask, cropped as the image is."""
        mask, steps = self.masks.read(photo), self.manifest.preprocessing
        if steps.crop is None:
            return mask
        (height, rows), (width, columns) = steps.geometry(mask.shape, image_size(self.manifest.inputs[0].shape))
        return stretched(mask, (height, width))[rows.start : rows.stop, columns.start : columns.stop]

    def read(self, path: Path) -> Dataset:
        data = super().read(path)
        self.scored_as = "segmentation" if data.masks else ""
        self.masks = Masks(data.masks, max(2, self.spec.shape[1]) if self.spec.dtype.startswith("float") else IGNORED)
        return data

    def add(self, sample: Sample, answers: Mapping[str, score.Answer]) -> None:
        if self.scored_as:
            truth = self._truth(sample.name)
            for name, answer in answers.items():
                self.totals.setdefault(name, MeanIou()).add(stretched(answer.result, truth.shape), truth)
