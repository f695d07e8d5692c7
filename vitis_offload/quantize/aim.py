"""What the quantizer is told of a model's task and data."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Aim(NamedTuple):
    maps_inputs: bool = False  # the CPU may scale and centre each channel of an input, where they are in unlike units
    fills_inputs: bool = False  # it may scale an input so that its pixels reach 127
    maps_outputs: bool = False  # it may undo a scale and an offset on each channel of an output
    logits: list[np.ndarray] | None = None  # for each mapped output, the channels that only go through a sigmoid
    level_outputs: bool = False  # each channel of the outputs matters as much, however small it is
    one_sided: bool = False  # the samples got only one answer, so the ranges need room for the others
    for_amd_compiler: bool = False

    def within(self, is_first: bool, is_last: bool) -> Aim:
        """For one subgraph. Only the model's own ends are mapped: what passes between two would be rounded twice."""
        aim = self if is_first else self._replace(maps_inputs=False, fills_inputs=False)
        return aim if is_last else aim._replace(maps_outputs=False, level_outputs=False)
