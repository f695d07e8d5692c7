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

from vitis_offload.bundle.detection import Defaults, Detection
from vitis_offload.data.anchors import Anchors
from vitis_offload.media.preprocess import Preprocessing

STRIDES = (4, 8, 16, 32, 64, 128)
_ROUNDING = 1e-3
Shapes = Sequence[tuple[int, ...]]


class Columns(NamedTuple):
    """The model's outputs, with one row for each box that it proposes."""

    box: np.ndarray
    objectness: np.ndarray | None
    scores: np.ndarray
    extra: np.ndarray | None = None


class Stated(NamedTuple):
    """What a model's file says of its outputs, which their shapes cannot tell."""

    classes: int = 0
    extra: str = ""
    points: tuple[int, ...] = ()  # how many keypoints, and the values of each
    corners: bool = False
    softmax: bool | None = None  # whether a DETR's last logit stands for nothing
    anchors: Anchors | None = None  # from --anchors


class Head(abc.ABC):
    preprocessing: Preprocessing | None
    defaults = Defaults()
    # How its grids may be made: the channels that describe a box, and the variant of the core's formulas.
    grid_forms: tuple[tuple[int, int], ...] = ((4, 0),)
    stride_is_anchor = False  # a box's sides are measured in cells
    least_match = 80.0  # with float's answers, in percent, for a build to be usable
    background = 0  # 1 if the first class stands for no object
    is_traced = False  # it has no formulas for a cell, so the model's own are traced
    names: tuple[str, ...] = ()  # of its classes, if they are always the same

    def __init__(self, size: tuple[int, ...], stated: Stated | None = None) -> None:
        self.name, self.size = type(self).__module__.rpartition(".")[2], size  # the input's rows and columns
        self.stated = stated or Stated()

    @abc.abstractmethod
    def expected(self) -> str:
        """The shapes that it reads, for a message."""

    @abc.abstractmethod
    def class_count(self, shapes: Shapes) -> int | None:
        """None if outputs of these shapes are not this family's."""

    @abc.abstractmethod
    def columns(self, outputs: Sequence[np.ndarray]) -> Columns: ...

    def described(self, outputs: Sequence[np.ndarray]) -> Detection:
        """For outputs that it has no objection to."""
        return Detection(self.name, self.class_count([y.shape for y in outputs]) or 0, defaults=self.defaults)

    def logits(self, outputs: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        """By output: a mask of the values that the head, and not the model, puts through a sigmoid."""
        return {}

    def assumptions(self, outputs: Sequence[np.ndarray]) -> str:
        """For the summary: what it takes for granted, and cannot check."""
        return ""

    def is_likely(self, outputs: Sequence[np.ndarray]) -> bool:
        """Whether outputs that fit are worth naming it for, when nobody asked."""
        return not self.described(outputs).boxes_in_fractions  # any sigmoid gives those

    def unsorted(self) -> Head | None:
        """If the model ends by picking its best rows: the head that reads them all, as they are before that."""
        return None

    def box_objection(self, box: np.ndarray) -> str:
        return "its boxes are not in pixels" if box[:, :2].max() < min(self.size) / 8 else ""

    def objection(self, outputs: Sequence[np.ndarray]) -> str:
        """Why outputs of the right shapes still cannot be this family's. Empty if they can."""
        box, *scores, _ = self.columns(outputs)
        if any(x is not None and (x.min() < -_ROUNDING or x.max() > 1 + _ROUNDING) for x in scores):
            return "its scores are not all between 0 and 1"
        return self.box_objection(box)

    def cell_count(self, strides: Sequence[int] = (8, 16, 32)) -> int:
        return sum(math.ceil(self.size[0] / stride) * math.ceil(self.size[1] / stride) for stride in strides)

    def strides_for(self, cells: float) -> tuple[int, ...]:
        """The run of strides whose grids have that many cells in all; empty if there is none."""
        runs = (STRIDES[first:end] for end in range(len(STRIDES) + 1) for first in range(end))
        return next((run for run in runs if self.cell_count(run) == cells), ())


def family(name: str) -> type[Head]:
    return getattr(importlib.import_module(f"{__name__}.{name}"), name.capitalize())


def forms(name: str) -> list[type[Head]]:
    """The family's head, and before it any for a model that was cut at its last convolutions."""
    cut = getattr(importlib.import_module(f"{__name__}.{name}"), "Cut", None)
    return [cut, family(name)] if cut else [family(name)]
