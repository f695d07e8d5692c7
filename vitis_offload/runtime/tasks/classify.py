"""One class for a whole image: the five best, and top-1 and top-5 accuracy."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.runtime.datasets import Dataset
from vitis_offload.runtime.manifest import TensorSpec
from vitis_offload.runtime.metrics import TopK
from vitis_offload.runtime.tasks.raw import Task


class Classify(Task):
    name, needs = "classify", "scores of shape (1, classes)"

    @staticmethod
    def fits(spec: TensorSpec) -> bool:
        return spec.dtype.startswith("float") and len(spec.shape) > 1 and spec.shape[1] == math.prod(spec.shape) > 1

    def decisions(self, output: np.ndarray) -> np.ndarray:
        return output.argmax(1)

    def show(self, output: np.ndarray) -> tuple[Mapping[str, object], Sequence[str]]:
        scores, names = output.ravel(), dict(enumerate(self.manifest.classes))
        best = np.argsort(-scores, kind="stable")[:5].tolist()
        lines = [f"  class {i:>4}  {scores[i]:8.3f}  {names.get(i, '')}".rstrip() for i in best]
        return {"top5": [{"class": i, "name": names.get(i), "score": float(scores[i])} for i in best]}, lines

    def start(self, data: Dataset) -> None:
        if not data.labels:
            super().start(data)
        elif (largest := max(data.labels.values())) >= self.spec.shape[1]:
            raise OffloadError(
                f"The data has the label {largest}, and the model has {self.spec.shape[1]} classes, counted from 0."
            )

    def add(self, data: Dataset, sample: str, outputs: Mapping[str, np.ndarray]) -> None:
        for name, output in outputs.items() if data.labels else ():
            self.totals.setdefault(name, TopK()).add(output, data.labels[sample])
