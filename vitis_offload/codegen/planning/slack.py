"""Which rings need room for a further round, so that their writers and readers can work side by side."""

from __future__ import annotations

import itertools
from dataclasses import replace

from vitis_offload.codegen.planning.cost import CostModel
from vitis_offload.codegen.planning.dataflow import Buffer, Dataflow
from vitis_offload.codegen.planning.plan import Tiling
from vitis_offload.codegen.planning.tiling import Placement, Rounds, Slot, Strips
from vitis_offload.dpu.isa import CONV, LOAD, MISC

_BRIEF = 0.45  # a buffer that is in use for less of a round than this is free before the next round wants it
_WORTH_ROOM = 0.1
_CHAINED = 0.5  # what room is worth where it lets the next round's CONVs go between two that depend on each other


def _occupancy(model: CostModel, rounds: Rounds) -> dict[Buffer, float]:
    """The share of a round from when each buffer starts to be filled until it has been read."""
    steps, cycles = model.flow.steps, model.step_cycles(Strips(model.flow, 1), rounds)
    whole = max(sum(cycles[step] for step in steps if step.engine == engine) for engine in range(4))
    arithmetic = [step for step in steps if step.engine in (CONV, MISC)]
    ends = dict(zip(arithmetic, itertools.accumulate(map(cycles.__getitem__, arithmetic))))

    def in_use(buffer: Buffer) -> float:
        users = dict.fromkeys([*buffer.writers, *(step for step, _ in buffer.readers)])
        own, late = [step for step in users if step in ends], rounds.rings[buffer].late
        between = max(ends[step] for step in own) - min(ends[step] - cycles[step] for step in own) if own else 0
        return between + sum(cycles[step] * (late if step.engine == LOAD else 1) for step in users if step not in ends)

    return {buffer: in_use(buffer) / whole for buffer in model.flow.buffers}


def brief_buffers(model: CostModel, rounds: Rounds) -> set[Buffer]:
    return {buffer for buffer, share in _occupancy(model, rounds).items() if share < _BRIEF}


def with_slack(flow: Dataflow, tiling: Tiling) -> list[Placement]:
    """The lines that the tiling leaves free go to the rings that would be waited for most."""
    model, rounds = CostModel(flow), Rounds(flow, tiling.bands)
    placements, tops, worth = list(tiling.placements), [0, 0], {}
    for index, (buffer, share) in enumerate(_occupancy(model, rounds).items()):
        placement, ring = placements[index], rounds.rings[buffer]
        for slot in placement.slots:
            tops[slot.group] = max(tops[slot.group], slot.line + placement.row_lines * buffer.stack)
        held = 1 + (len(placement.slots) - ring.bands) / ring.advance  # in rounds
        if placement.kept or held <= 0:
            continue
        readers = [step for step, _ in buffer.readers]
        handed_over = len({step.engine for step in buffer.writers + readers}) > 1
        chained = held < 2 and any(model.is_chained(*pair) for pair in itertools.product(readers, buffer.writers))
        worth[index] = max(share / held * handed_over, _CHAINED * chained)
    for index in sorted((index for index in worth if worth[index] > _WORTH_ROOM), key=lambda index: -worth[index]):
        buffer, placement = flow.buffers[index], placements[index]
        group = placement.slots[0].group if flow.joined[index] else model.readers.groups[index]
        group = int(tops[1] < tops[0]) if group is None else group
        size = placement.row_lines * buffer.stack
        lines = range(tops[group], tops[group] + rounds.rings[buffer].advance * size, size)
        if lines.stop <= flow.target.bank_depth:
            placements[index] = replace(placement, slots=[*placement.slots, *(Slot(group, line) for line in lines)])
            tops[group] = lines.stop
    return placements
