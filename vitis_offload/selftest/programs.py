"""Writes the self-test, safest first: each feature on one engine at a time, then what the tuned programs add."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import vitis_offload
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.dpu import timing
from vitis_offload.dpu.isa import MAX_OUTSTANDING_TOKENS, Instruction
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.target import Target
from vitis_offload.ops import Input
from vitis_offload.ops.feature_cases import cases
from vitis_offload.ops.synthetic import FIX, plain_pool
from vitis_offload.pipeline.writing import board_runtime, tiny_programs
from vitis_offload.pipeline.writing.folder import seal, staged
from vitis_offload.pipeline.writing.tiny_programs import TinyProgram, compiled
from vitis_offload.progress import Progress
from vitis_offload.selftest import by_hand
from vitis_offload.selftest.runner import PROBES
from vitis_offload.selftest.timing_probes import probe_program, timing_probes

_ALSO_TUNED = ("conv", "on_chip", "ramps_on_chip")


def _copy(target: Target, name: str, description: str, pixels: int = 1) -> TinyProgram:
    """It lends its xmodel to code that is written by hand."""
    x = Input(shape=(1, pixels, target.channels), fix=FIX)
    return compiled(target, name, description, "safe", plain_pool(x, (1, 1), (1, 1)))


def _by_hand(target: Target, name: str, description: str, body: list[Instruction]) -> TinyProgram:
    copy = _copy(target, name, description, by_hand.PIXELS)
    program = by_hand.program(body, copy.program)
    (expected,) = Simulator(program).run({port.name: port.test_pattern() for port in program.inputs}).values()
    return copy.with_program(program)._replace(expected=expected[0], generated=False)


def _programs(target: Target) -> Iterator[TinyProgram]:
    features = cases(target)
    yield from (compiled(target, *case).serial() for case in features)
    yield from (_by_hand(target, name, *rest) for name, rest in by_hand.neighbours(target).items())
    for name, description, schedule, last in features:
        if name in _ALSO_TUNED:
            yield compiled(target, f"tuned_{name}", f"engines side by side: {description}", schedule, last)
    yield _by_hand(
        target, "many_tokens", f"{MAX_OUTSTANDING_TOKENS} tokens on one counter", by_hand.many_tokens(target)
    )


def _ruler_cycles(program: Program) -> dict[str, int]:
    target = program.target
    return {ruler.name: timing.timeline(program.instructions, target, ruler).cycles for ruler in target.rulers}


def write_selftest(output: Path, target: Target, progress: Progress) -> dict[str, Any]:
    manifest = Manifest(
        "selftest", target, [], "selftest", command=["selftest", "-o", str(output)], version=vitis_offload.__version__
    )
    probes = {}
    with staged(output) as folder, progress.step("Writing the programs"):
        programs = list(_programs(target))
        for probe in timing_probes(target):
            copy = _copy(target, probe.name, probe.tests)
            programs.append(copy.with_program(probe_program(probe, copy.program))._replace(generated=False))
            probes[probe.name] = {"repeats": probe.repeats, "ruler_cycles": _ruler_cycles(programs[-1].program)}
        manifest.subgraphs = tiny_programs.write(programs, folder)
        (folder / PROBES).write_text(json.dumps(probes))
        board_runtime.add_launcher(folder)  # it has no CPU part, so it needs no TVM
        seal(folder, manifest)
    return {
        "bundle": str(output),
        "fingerprint": hex(target.fingerprint),
        "programs": [spec.name for spec in manifest.subgraphs if spec.name not in probes],
        "probes": list(probes),
    }
