"""Layers that the DPU has no engine for, and that many int8 layers stand for: attention, a softmax and the norms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.graph.layer import Builder, Layer, ancestors


def named_after(layer: Layer, last: Layer, sources: Sequence[Layer]) -> Layer:
    """Names the int8 layers between `sources` and `last` as steps of `layer`. The last takes its place."""
    *parts, _ = (x for x in ancestors([last], lambda x: [] if x in sources else x.inputs) if x not in sources)
    for index, part in enumerate(parts, 1):
        part.name, part.origin = f"{layer.name}__step{index}", layer.origin
    return replace(last, name=layer.name, origin=layer.origin, scale=layer.scale)


def like(layer: Layer, source: Layer) -> Layer:
    """Gives the new layers that only move `source` its fix point."""
    for part in ancestors([layer], lambda x: [] if x is source else x.inputs):
        part.fix = source.fix
    return layer


@dataclass(eq=False, repr=False, kw_only=True)
class Composite(Layer):
    """It is only ever in float, where it is the true function. Until it is fitted, its steps are typical ones."""

    is_composite = True

    block: str = ""  # what the partitioner knows it by, if it is the model's own

    def forward(self, *x: Any) -> Any:
        raise NotImplementedError

    to_relax = forward

    def steps(self) -> Layer:
        """The last of the int8 layers that stand for it."""
        raise NotImplementedError

    def in_int8(self) -> Layer:
        return named_after(self, self.steps(), self.inputs)

    def reference(self, *x: np.ndarray) -> np.ndarray:
        raise TypeError(f"{self.name} has not been replaced by its int8 steps")

    def lower(self, builder: Builder) -> None:
        self.reference()
