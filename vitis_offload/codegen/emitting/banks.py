"""What the feature-map banks hold while a plan is emitted."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.codegen.planning.dataflow import Dataflow
from vitis_offload.codegen.planning.tiling import Placement, Slot
from vitis_offload.dpu.isa import CONV, LOAD, MISC

_CELL = 32  # lines
_MEMORY_CYCLES = 20_000  # how long it takes for a use of a line to stop mattering


class FeatureBanks:
    """Remembers when each part of the two groups was last used, to put the next task's rings where they wait least."""

    def __init__(self, depth: int) -> None:
        self._depth, self._cells, self.clock = depth, depth // _CELL, 0.0
        self._used = np.full((2, 2 * self._cells), -np.inf)

    def touch(self, slot: Slot, lines: int) -> None:
        self._used[slot.group, slot.line // _CELL : -(-(slot.line + lines) // _CELL)] = self.clock

    def turned(self, flow: Dataflow, placements: list[Placement]) -> list[Placement]:
        """The same placements, with the groups perhaps swapped and each turned by some lines."""
        used = np.maximum(self._used[:, : self._cells], self._used[:, self._cells :])
        recency = np.tile(np.exp((used - self.clock) / _MEMORY_CYCLES), 3)
        waits = np.zeros((2, 2, self._cells))  # [planned group, real group, turn]
        for rank, (buffer, placement) in enumerate(zip(flow.buffers, placements)):
            cells = -(-placement.row_lines * buffer.stack // _CELL)
            worst = np.lib.stride_tricks.sliding_window_view(recency, cells, axis=1).max(2)
            urgency = (4 if buffer.writers[0].engine == LOAD else 1) / (1 + rank)
            for band, slot in enumerate(placement.slots):
                waits[slot.group] += urgency / 2**band * worst[:, slot.line // _CELL :][:, : self._cells]
        least = waits.min(2)
        # Where both engines read, each keeps its group from task to task, since neighbouring tasks overlap.
        may_swap = not {CONV, MISC} <= {step.engine for step in flow.steps}
        swap = int(may_swap and least[0, 1] + least[1, 0] < least[0, 0] + least[1, 1])
        turns = [int(waits[group, group ^ swap].argmin()) * _CELL for group in range(2)]
        return [
            replace(p, slots=[Slot(s.group ^ swap, (s.line + turns[s.group]) % self._depth) for s in p.slots])
            for p in placements
        ]
