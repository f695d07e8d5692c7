"""Outputs with no known meaning. The other tasks add to this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from vitis_offload.bundle.manifest import Manifest, TensorSpec, nested
from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.datasets import Dataset, open_dataset
from vitis_offload.data.samples import Sample
from vitis_offload.errors import OffloadError
from vitis_offload.measure.metrics import Total
from vitis_offload.runtime.detection.suppression import Selection

Outputs = Sequence[np.ndarray]


class Task:
    """An instance also holds the scores of one evaluation. Its own output, `spec`, is the first of any `Outputs`."""

    name, needs = "raw", ""
    picture_key = picture_ending = ""  # if it has a picture: its key in the JSON, and how its file's name ends
    scored_as = ""  # once `open` has found labels
    selection = Selection()

    def __init__(self, manifest: Manifest, spec: TensorSpec) -> None:
        self.manifest, self.spec = manifest, spec
        self.totals: dict[str, Total] = {}

    @staticmethod
    def fits(spec: TensorSpec) -> bool:
        return True

    def result(self, outputs: Outputs, size: tuple[int, ...] | None) -> Any:
        """What `predict` returns for a frame of that many rows and columns."""
        return nested(self.manifest.structure, outputs)

    def show(self, result: Any) -> tuple[Mapping[str, object], Sequence[str]]:
        """For `run`: JSON keys, and lines of text."""
        return {}, []

    def picture(self, result: Any, frame: np.ndarray) -> np.ndarray:
        """In 8-bit BGR, as the frame is."""
        raise NotImplementedError

    def decisions(self, output: np.ndarray) -> np.ndarray:
        """What int8 and float should agree on; left as floats if there is no such thing."""
        return output

    def agreement(self, expected: Outputs, actual: Outputs) -> tuple[int, int]:
        """How many decisions are the same, of how many."""
        wanted, got = self.decisions(expected[0]), self.decisions(actual[0])
        return (0, 0) if wanted.dtype.kind == "f" else (int(np.count_nonzero(wanted == got)), wanted.size)

    def without_padding(self, picture: np.ndarray, size: tuple[int, ...] | None) -> np.ndarray:
        """The part of a map of rows and columns that lies over the frame, and not over a letterbox's bars."""
        steps = self.manifest.preprocessing
        return steps.unpadded(picture, size, self.manifest.inputs[0].shape) if size and steps.letterbox else picture

    def checked(self, data: Dataset) -> Dataset:
        if (data.masks or data.labels) and not self.scored_as:
            raise OffloadError(
                f"The data has {'masks' if data.masks else 'labels'}, which do not score this bundle: its task is "
                f"{self.name}, with an output of shape {self.spec.shape}. `offload build --task` sets another."
            )
        return data

    def open(self, path: Path, images: Path | None) -> Dataset:
        """Start an evaluation. `images` is where the photos are, for labels that do not say."""
        return self.checked(open_dataset(path, None, self.manifest.classes))

    def add(self, sample: Sample, outputs: Mapping[str, Outputs]) -> None:
        """`outputs` has "int8", and "float" where the float model is at hand."""

    def scores(self) -> Evaluated:
        return cast(Evaluated, {name: total.result() for name, total in self.totals.items()})
