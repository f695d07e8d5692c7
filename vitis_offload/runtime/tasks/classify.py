"""One class for a whole image: the five best, and top-1 and top-5 accuracy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.data.datasets import Dataset, open_dataset
from vitis_offload.data.samples import Sample
from vitis_offload.errors import OffloadError
from vitis_offload.measure.metrics import TopK
from vitis_offload.runtime.tasks.raw import Outputs, Task


class Ranking(NamedTuple):
    """Every class, best first. The scores are the model's own."""

    classes: np.ndarray
    scores: np.ndarray
    names: list[str]


class Classify(Task):
    name, needs = "classify", "scores of shape (1, classes)"

    @staticmethod
    def fits(spec: TensorSpec) -> bool:
        return spec.dtype.startswith("float") and len(spec.shape) > 1 and spec.shape[1] == math.prod(spec.shape) > 1

    def decisions(self, output: np.ndarray) -> np.ndarray:
        return output.argmax(1)

    def result(self, outputs: Outputs, size: tuple[int, ...] | None) -> Ranking:
        scores, names = outputs[0].ravel(), self.manifest.classes
        order = np.argsort(-scores, kind="stable")
        return Ranking(order, scores[order], [names[i] if i < len(names) else str(i) for i in order.tolist()])

    def show(self, result: Ranking) -> tuple[Mapping[str, object], Sequence[str]]:
        names, best = dict(enumerate(self.manifest.classes)), list(zip(result.classes[:5].tolist(), result.scores))
        lines = [f"  class {i:>4}  {score:8.3f}  {names.get(i, '')}".rstrip() for i, score in best]
        return {"top5": [{"class": i, "name": names.get(i), "score": float(score)} for i, score in best]}, lines

    def open(self, path: Path, images: Path | None) -> Dataset:
        data = open_dataset(path, self.spec.shape[1], self.manifest.classes)
        self.labels, self.scored_as = data.labels, "classification" if data.labels else ""
        if (largest := max(data.labels.values(), default=0)) >= self.spec.shape[1]:
            raise OffloadError(
                f"{path} has the label {largest}, and the model has {self.spec.shape[1]} classes, counted from 0."
            )
        return self.checked(data)

    def add(self, sample: Sample, outputs: Mapping[str, Outputs]) -> None:
        for name, values in outputs.items() if self.labels else ():
            self.totals.setdefault(name, TopK()).add(values[0], self.labels[sample.name])
