"""The model's own row. Two are compared by their cosine."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from vitis_offload.media.frames import AnyFrame
from vitis_offload.tasks.framed import Framed
from vitis_offload.tasks.raw import predict


@dataclass(eq=False)
class Embedded(Framed):
    embedding: np.ndarray


class Task(predict.Task):
    name, needs = "embed", "one row of floats, as in (1, 384)"

    def fits(self) -> bool:
        shape = self.spec.shape
        return self.spec.dtype.startswith("float") and shape[:1] == (1,) and max(shape) == math.prod(shape) > 1

    def decode(self, outputs: predict.Outputs, frame: AnyFrame | None = None, options: Any = None) -> Embedded:
        return Embedded(self.first(outputs).flatten())
