"""Only the closeness to float, which `eval` gives for every task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.bundle.reports import Evaluated
from vitis_offload.data.datasets import Dataset, looks_labelled, open_dataset
from vitis_offload.data.samples import Sample
from vitis_offload.errors import OffloadError
from vitis_offload.scoring.intervals import with_losses
from vitis_offload.scoring.metrics import Total
from vitis_offload.tasks.raw.predict import Outputs


class Answer(NamedTuple):
    result: Any
    outputs: Outputs  # the model's own


class Files(NamedTuple):
    """For labels that lie apart from their photos, and results that are scored elsewhere."""

    images: Path | None = None
    save_results: Path | None = None


class Score:
    """One evaluation."""

    scored_as = ""  # once `open` has found labels
    options: Any = None  # to decode with
    # A build fails that keeps less of float's answers, in percent, or has less SQNR in the outputs that they come from.
    least_match, least_decibels, judged_outputs = 0.0, 0.0, 0
    benefit_of_doubt = 0.0  # so much of an answer counts as kept from the start
    faithful_decibels = 24.0  # from here on, answers that differ were near ties in float too

    def __init__(self, task: Any) -> None:
        self.task, self.manifest, self.spec = task, task.manifest, task.spec
        self.totals: dict[str, Total] = {}

    def decisions(self, outputs: Outputs) -> np.ndarray:
        """What int8 and float should agree on; left as floats if there is no such thing."""
        return outputs[0]

    def agreement(self, expected: Outputs, actual: Outputs) -> tuple[int, int]:
        """How many decisions are the same, of how many."""
        wanted, got = self.decisions(expected), self.decisions(actual)
        return (0, 0) if wanted.dtype.kind == "f" else (int(np.count_nonzero(wanted == got)), wanted.size)

    def match(self, expected: Outputs, actual: Outputs) -> np.ndarray | None:
        """How much of float's answer int8 gives, and of how much: two rows, with a column for each part that counts
        alike. It moves smoothly with the error, so a few samples tell it. None if the task has no answer of its own.
        """
        return None

    def loss(self, expected: Sequence[Outputs], actual: Sequence[Outputs]) -> str:
        """Why int8's answers cannot be used, if that shows only across samples."""
        return ""

    def read(self, path: Path) -> Dataset:
        data = open_dataset(path, None, self.manifest.classes)
        if self.task.name == "raw" and not data.masks and looks_labelled(path):
            data.warnings.append(
                f"{path} seems to have classes, and they were not scored, since this bundle's task is raw. "
                "Build with --task classify, or --task embed."
            )
        return data

    def open(self, path: Path, files: Files) -> Dataset:
        if any(files):
            raise OffloadError("--images and --save-results are for a detector, and data that has labelled boxes.")
        data = self.read(path)
        if (data.masks or data.labels) and not self.scored_as:
            raise OffloadError(
                f"The data has {'masks' if data.masks else 'labels'}, which do not score this bundle: its task is "
                f"{self.task.name}, with an output of shape {self.spec.shape}. `offload build --task` sets another."
            )
        return data

    def add(self, sample: Sample, answers: Mapping[str, Answer]) -> None:
        """`answers` has "int8", and "float" where the float model is at hand."""

    def load_results(self, path: Path) -> int:
        """In place of running the model: what a board wrote. Returns how many samples that covers."""
        raise OffloadError(f"--results is for a detector, and this bundle's task is {self.task.name}.")

    def scores(self) -> Evaluated:
        return with_losses({name: total.results() for name, total in self.totals.items()})
