"""Every class, best first. The scores are the model's own."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from vitis_offload.media.frames import AnyFrame
from vitis_offload.tasks.raw import predict
from vitis_offload.tasks.result import Result


class Task(predict.Task):
    name, needs = "classify", "scores of shape (1, classes)"

    def fits(self) -> bool:
        spec = self.spec
        return spec.dtype.startswith("float") and len(spec.shape) > 1 and spec.shape[1] == math.prod(spec.shape) > 1

    @cached_property
    def _names(self) -> np.ndarray:
        """Looking up a thousand of them one by one would be slow on a board."""
        return np.array(self.names(np.arange(self.spec.shape[1])), object)

    def decode(self, outputs: predict.Outputs, frame: AnyFrame | None = None, options: Any = None) -> Result:
        """Int8 scores often tie. The lower index wins, as with argmax."""
        scores = self.first(outputs).ravel()
        order = np.argsort(-scores, kind="stable")
        return Result(classes=order, scores=scores[order], names=self._names[order].tolist())
