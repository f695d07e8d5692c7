"""From the engines' counters after a time-out to the instruction and layer at which each engine stopped."""

from __future__ import annotations

import json
import re
from collections import deque

from vitis_offload.bundle.contents import INSTRUCTION_LAYERS, Bundle
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.dpu.isa import ENGINE_NAMES, Instruction, decode

Counters = dict[str, int]
_LETTERS = "LSCM"  # of the engines, in their order
NAMES = tuple(f"{letter}{edge}" for letter in _LETTERS for edge in ("START", "END"))
# AMD does not say what the counters count. Boards' logs suggest the first, and a self-test on a board tells.
EVERY, WORKING = "every instruction", "all but the INITs and END"


def printed_counters(log: str) -> list[Counters]:
    """Each line of them that VART printed, with its cycle count as CYCLES."""
    found = []
    for line in re.findall(r"LSTART \d.*", log):
        values = {name: int(value) for name, value in re.findall(r"([A-Z_]+) (\d+)", line)}
        if values.keys() >= set(NAMES):
            cycles = values.get("CYCLE_H", 0) << 32 | values.get("CYCLE_L", 0)
            found.append({**{name: values[name] for name in NAMES}, "CYCLES": cycles})
    return found


def kernel_counters(log: str) -> Counters | None:
    """The Vivado flow's driver writes every core's to the kernel's log, in hex, and calls the misc engine P."""
    timeouts = list(re.finditer(r"cu\[(\d+)\] timeout", log))
    if not timeouts:
        return None
    dump = log[timeouts[-1].end() :].partition(f"[CU-{timeouts[-1][1]}]")[2].partition("[CU-")[0]
    listed = re.findall(r"\b([LSCP](?:START|END)) +([0-9a-f]{8})\b", dump)
    values = {name.replace("P", "M"): int(value, 16) for name, value in listed}
    return values if values.keys() == set(NAMES) else None


def _queues(instructions: list[Instruction], counted: str) -> list[list[int]]:
    """For each engine, the positions of the instructions that its counters count."""
    queues: list[list[int]] = [[] for _ in ENGINE_NAMES]
    for position, instruction in enumerate(instructions):
        if counted == EVERY or not instruction.op.endswith(("INIT", "END")):
            queues[instruction.engine].append(position)
    return queues


def what_is_counted(instructions: list[Instruction], finished: Counters) -> str | None:
    """From the counters of a run that ended well."""
    ended = [finished[f"{letter}END"] for letter in _LETTERS]
    return next((way for way in (EVERY, WORKING) if list(map(len, _queues(instructions, way))) == ended), None)


def _layers(bundle: Bundle, subgraph: SubgraphSpec) -> list[str]:
    """Of each instruction. AMD's compiler tells none."""
    if not bundle.has(INSTRUCTION_LAYERS):
        return []
    runs = json.loads(bundle.file(INSTRUCTION_LAYERS).read_bytes()).get(subgraph.name, [])
    return [layer for layer, count in runs for _ in range(count)]


def _serial_layers(tuned: list[Instruction], layers: list[str], serial: list[Instruction]) -> list[str]:
    """Each engine has the same instructions in the same order, but for a few more."""
    queues, found = [deque(queue) for queue in _queues(tuned, EVERY)], []
    for instruction in serial if layers else []:
        queue = queues[instruction.engine]
        found.append(layers[queue.popleft()] if queue and tuned[queue[0]].fields == instruction.fields else "")
    return found


def _place(instructions: list[Instruction], layers: list[str], queue: list[int], started: int, ended: int) -> str:
    if ended >= len(queue):
        return "finished" if ended == len(queue) else "counted past its last instruction"
    position = queue[ended]
    layer = f", layer {layers[position]}" if position < len(layers) and layers[position] else ""
    state = "stopped inside" if started > ended else "waiting before"
    more = f", with {started - ended - 1} more started" * (started > ended + 1)
    return f"{state} instruction {position} ({instructions[position].op}{layer}){more}"


def describe(bundle: Bundle, subgraph: SubgraphSpec, counters: Counters, serial_code: bytes | None) -> list[str]:
    """A line for each engine. Instructions count from 0, in the order of `offload inspect --asm`."""
    if not any(counters[name] for name in NAMES):
        return [f"No engine started on {subgraph.name}: suspect the DPU's clocks, power or loading, not the program."]
    instructions, layers = bundle.program(subgraph).instructions, _layers(bundle, subgraph)
    if serial_code:
        tuned, instructions = instructions, decode(serial_code)
        layers = _serial_layers(tuned, layers, instructions)
    return [f"In {subgraph.name}{', its serial program' * bool(serial_code)}:"] + [
        f"  {name}: {_place(instructions, layers, queue, counters[f'{letter}START'], counters[f'{letter}END'])}"
        for name, letter, queue in zip(ENGINE_NAMES, _LETTERS, _queues(instructions, EVERY))
    ]
