"""A model as the rest of the compiler sees it, whatever it came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from vitis_offload.graph.source import SourceGraph
from vitis_offload.heads import Stated
from vitis_offload.media.preprocess import Preprocessing

WITH_INPUT_TRANSFORM = ("googlenet", "inception_v3")


@dataclass
class Imported:
    graph: SourceGraph
    input_names: list[str]
    output_names: list[str]
    structure: Any  # how the outputs nest; see bundle/manifest.py


@dataclass
class Quantization:
    """Of a model that came quantized. While there is no obstacle, its nodes are imported with their fix points."""

    run: Callable[..., list[np.ndarray]]  # with its own rounding
    obstacle: str  # to keeping its integers
    off_centre: int  # how many of its activations have a zero point, or no sign
    on_data: Callable[[Iterable[list[np.ndarray]]], Model]  # with clamps where its saturation matters on these inputs


class Suppression(TypedDict, total=False):
    """The settings of one that was cut off the model."""

    conf: float
    iou: float
    max_det: int
    agnostic: bool
    corners: bool  # whether the boxes that went into it are corners, unless they are rotated


@dataclass
class Model:
    name: str
    examples: list[np.ndarray]
    run: Callable[..., list[np.ndarray]]  # the original, in float, with its outputs flattened
    import_graph: Callable[[], Imported]
    preprocessing: Preprocessing | None = None  # where its source knows it
    classes: list[str] = field(default_factory=list)
    stand_in_weights: bool = False
    warnings: list[str] = field(default_factory=list)
    head: str = ""  # how to read a detector's outputs, where the model says so itself
    stated: Stated = field(default_factory=Stated)
    quantization: Quantization | None = None
    declared: dict[str, Any] = field(default_factory=dict)  # the PREPROCESSING of its FILE.py
    suppression: Suppression | None = None
    metadata: dict[str, str] = field(default_factory=dict)  # of an ONNX file
    task: str = ""  # where its source says what it is for
    input_grid: tuple[float, float] | None = None  # the scale and the zero point of a first input of integers

    @cached_property
    def example_outputs(self) -> list[np.ndarray]:
        return self.run(*self.examples)
