"""What a build must know of a family of detectors. Each is one file, named as --head names it.

Its boxes are decoded by the file of that name in the vision core, c/src/vision/families.
"""

from __future__ import annotations

import abc
import importlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vitis_offload.media.preprocess import Preprocessing

_STRIDES = (4, 8, 16, 32, 64, 128)
_ROUNDING = 1e-3
Shapes = Sequence[tuple[int, ...]]


class Columns(NamedTuple):
    """The model's outputs, with one row for each box that it proposes."""

    box: np.ndarray
    objectness: np.ndarray | None
    scores: np.ndarray


class Head(abc.ABC):
    preprocessing: Preprocessing
    box_counts: tuple[int, ...] = (4,)  # how many of the last convolution's channels may describe a box
    background = 0  # 1 if the first class stands for no object

    def __init__(self, size: tuple[int, ...]) -> None:
        self.name, self.size = type(self).__name__.lower(), size  # the input's rows and columns

    @abc.abstractmethod
    def expected(self) -> str:
        """The shapes that it reads, for a message."""

    @abc.abstractmethod
    def class_count(self, shapes: Shapes) -> int | None:
        """None if outputs of these shapes are not this family's."""

    @abc.abstractmethod
    def columns(self, outputs: Sequence[np.ndarray]) -> Columns: ...

    def box_objection(self, box: np.ndarray) -> str:
        return "its boxes are not in pixels" if box[:, :2].max() < min(self.size) / 8 else ""

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        """Why outputs of the right shapes still cannot be this family's. Empty if they can."""
        box, *scores = self.columns(outputs)
        if any(x is not None and (x.min() < -_ROUNDING or x.max() > 1 + _ROUNDING) for x in scores):
            return "its scores are not all between 0 and 1"
        return self.box_objection(box)

    def cell_count(self, strides: Sequence[int] = (8, 16, 32)) -> int:
        return sum(math.ceil(self.size[0] / stride) * math.ceil(self.size[1] / stride) for stride in strides)

    def strides_for(self, cells: float) -> tuple[int, ...]:
        """The run of strides whose grids have that many cells in all; empty if there is none."""
        runs = (_STRIDES[first:end] for end in range(len(_STRIDES) + 1) for first in range(end))
        return next((run for run in runs if self.cell_count(run) == cells), ())


def family(name: str) -> type[Head]:
    return getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())
