"""The plan: everything that the planner decides, as data. Emission only follows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vitis_offload.codegen.planning.tiling import Placement
from vitis_offload.codegen.reshaping.phases import Instances

# The cautious ruler is the slower one for most programs, and the nearer to boards' times.
_CAUTIOUS_SHARE = 0.7


def mixed(cycles: Sequence[float], cautious_share: float = _CAUTIOUS_SHARE) -> float:
    """One figure from the yardstick's and the cautious ruler's."""
    return (1 - cautious_share) * cycles[0] + cautious_share * cycles[1]


@dataclass
class Tiling:
    strips: int
    bands: int  # passes that a round advances by; 0 for all at once
    placements: list[Placement]  # one for each buffer of the dataflow


@dataclass
class Part:
    """Kernels that run together, once for each instance (each phase of a dilated convolution is one)."""

    instances: Instances
    stored: frozenset[int]  # the positions of the kernels whose outputs go to DDR
    tiling: Tiling


@dataclass
class Task:
    """for each chunk of output channels: for each part: for each instance: for each strip: for each round: each step"""

    parts: list[Part]
    chunk: int  # 0 if the channels are not cut
    on_conv: frozenset[int]  # the positions of the depthwise convolutions that run on the conv engine
    estimates: list[float]  # the planner's cycles on each ruler

    @property
    def cycles(self) -> float:
        """What a task's own search minimises: it cannot know which ruler the whole program will be slower on."""
        return mixed(self.estimates)
