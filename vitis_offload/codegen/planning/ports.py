"""A group of banks serves one reader at a time, so the conv engine should read the first, and misc the second."""

from __future__ import annotations

from collections.abc import Mapping

from vitis_offload.codegen.planning.dataflow import Dataflow, Step
from vitis_offload.codegen.planning.tiling import Placement
from vitis_offload.dpu.isa import CONV


class Readers:
    """How each engine's reading is shared among a dataflow's buffers. `work` is each step's, for one pixel."""

    def __init__(self, flow: Dataflow, work: Mapping[Step, int]) -> None:
        cycles = {buffer: [0.0, 0.0] for buffer in flow.buffers}
        for step, per_pixel in work.items():
            each = per_pixel * step.view.width * -(-step.view.height // flow.lanes(step)) / len(step.reads)
            for port in step.reads:
                cycles[port.buffer][step.engine != CONV] += each
        conv, misc = (sum(own) for own in zip(*cycles.values()))
        self._shares = [(a / conv, b / misc) for a, b in cycles.values()] if conv and misc else []
        # The group in which each buffer is least in the way, or None where either will do.
        self.groups = [int(b > a) if a or b else None for a, b in self._shares] or [None] * len(cycles)

    def meeting(self, placements: list[Placement]) -> float:
        """The chance that both engines want the same group, while both are reading."""
        conv = misc = 0.0  # the shares of their reading that are in the second group
        for (own, other), placement in zip(self._shares, placements):
            second = sum(slot.group for slot in placement.slots) / len(placement.slots)
            conv, misc = conv + own * second, misc + other * second
        return conv * misc + (1 - conv) * (1 - misc) if self._shares else 0.0
