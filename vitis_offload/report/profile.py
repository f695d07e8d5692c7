"""Where a program's cycles go on the yardstick."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from vitis_offload.bundle.reports import LayerFacts, Report, SubgraphFacts
from vitis_offload.dpu import precedent, timing
from vitis_offload.dpu.isa import CONV, ENGINE_NAMES, LOAD, MISC, SAVE
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target

YARDSTICK = "the cycle yardstick"
_SLICES = 300  # of the timeline in a report


def target_facts(target: Target) -> Report:
    return {"target": target.name, "fingerprint": hex(target.fingerprint), "target_description": str(target)}


def _occupancy(program: Program, timeline: timing.Timeline) -> dict[str, list[int]]:
    """For each engine, how busy it is in each slice of the run, in percent."""
    width = max(timeline.ends, default=1) / _SLICES
    busy = [[0.0] * (_SLICES + 1) for _ in ENGINE_NAMES]
    for instruction, start, end in zip(program.instructions, timeline.starts, timeline.ends):
        for index in range(int(start / width), int(end / width) + 1):
            busy[instruction.engine][index] += min(end, (index + 1) * width) - max(start, index * width)
    return {name: [round(100 * cycles / width) for cycles in row[:_SLICES]] for name, row in zip(ENGINE_NAMES, busy)}


def _layers(program: Program, timeline: timing.Timeline, owners: list[str]) -> dict[str, LayerFacts]:
    """Layers overlap, so each stretch of time goes to the layer whose result ends it.

    The cycles add up to the total.
    """
    work: dict[str, list[float]] = defaultdict(lambda: [0.0] * 5)  # the four engines, and the memory channel
    cycles: dict[str, float] = defaultdict(float)
    for instruction, owner, (own, transfer) in zip(program.instructions, owners, timeline.costs):
        work[owner][instruction.engine] += own + program.target.ruler.issue_cycles
        work[owner][4] += transfer
    # Loads and saves that run beside another layer's arithmetic cost nothing.
    computes = {owner for instruction, owner in zip(program.instructions, owners) if instruction.engine in (CONV, MISC)}
    now, last = 0.0, ""
    for end, owner, instruction in sorted(zip(timeline.ends, owners, program.instructions), key=lambda item: item[0]):
        if owner and (
            instruction.op in ("CONV", "ALU", "ELEW") or (instruction.op == "SAVE" and owner not in computes)
        ):
            cycles[owner] += end - now
            now, last = end, owner
    cycles[last] += timeline.cycles - now
    return {
        owner: {
            "cycles": round(cycles[owner]),
            "conv_use": min(1.0, busy[CONV] / max(1.0, cycles[owner])),
            "bound": "compute" if max(busy[CONV], busy[MISC]) >= max(busy[LOAD], busy[SAVE], busy[4]) else "memory",
        }
        for owner, busy in work.items()
        if owner
    }


def profile(program: Program, owners: list[str] | None = None) -> SubgraphFacts:
    """`owners` names the layer of each instruction."""
    target = program.target
    timeline = timing.timeline(program.instructions, target)
    cautious = timing.timeline(program.instructions, target, target.cautious_ruler).cycles
    occupancy = _occupancy(program, timeline)
    return {
        "instructions": len(program.instructions),
        "yardstick_cycles": timeline.cycles,
        "estimated_ms": target.milliseconds(timeline.cycles),
        "cautious_cycles": cautious,
        "cautious_ms": target.milliseconds(cautious),
        "memory_ms": target.milliseconds(round(sum(transfer for _, transfer in timeline.costs))),
        "ddr_bytes": sum(program.region_sizes.values()),
        "engine_use": {name: sum(row) / 100 / _SLICES for name, row in occupancy.items()},
        "timeline": occupancy,
        "beyond_amd": [
            {"selftest": p.name, "what": f"{p.op}: {p.beyond}"}
            for p in precedent.beyond_amd(program.instructions, target)
        ],
        "layer_cycles": _layers(program, timeline, owners) if owners else {},
    }


def runs(owners: list[str]) -> list[list[Any]]:
    """`owners`, run-length coded for storing."""
    result: list[list[Any]] = []
    for owner in owners:
        if not result or result[-1][0] != owner:
            result.append([owner, 0])
        result[-1][1] += 1
    return result


def perfetto_trace(programs: list[Program], owners: dict[str, list[list[Any]]]) -> dict[str, object]:
    """The Trace Event format, which ui.perfetto.dev opens. Back-to-back instructions of one layer are one event."""
    events: list[dict[str, object]] = []
    offset = 0.0
    for process, program in enumerate(programs, 1):
        timeline, clock = timing.timeline(program.instructions, program.target), program.target.clock_mhz
        names = [name for name, count in owners.get(program.name, []) for _ in range(count)]
        title = {"name": f"{program.name} (yardstick estimate)"}
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": title})
        events += [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": tid, "args": {"name": name}}
            for tid, name in enumerate(ENGINE_NAMES, 1)
        ]
        spans: list[list[list[Any]]] = [[] for _ in ENGINE_NAMES]
        for index, (instruction, start, end) in enumerate(zip(program.instructions, timeline.starts, timeline.ends)):
            name, own = (names[index] if names else "") or instruction.op, spans[instruction.engine]
            if own and own[-1][0] == name and own[-1][2] == start:
                own[-1][2] = end
            else:
                own.append([name, start, end])
        for tid, own in enumerate(spans, 1):
            for name, start, end in own:
                times = {"ts": (offset + start) / clock, "dur": (end - start) / clock}
                events.append({"ph": "X", "name": name, "pid": process, "tid": tid, **times})
        offset += timeline.cycles
    return {"traceEvents": events, "displayTimeUnit": "ms"}
