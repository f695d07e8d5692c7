"""Writes a bundle's `proof` folder, which bundle/proof_plan.py describes."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vitis_offload.bundle import proof_plan
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.proof_plan import Plan, Trial
from vitis_offload.codegen.emitting.serial import serial_form
from vitis_offload.codegen.homes import KernelBuilder
from vitis_offload.codegen.verify import verify_serial
from vitis_offload.dpu import isa, precedent, timing
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Filters, Products, Window
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops.feature_cases import SUM_BITS, cases, sum_case
from vitis_offload.pipeline.writing import tiny_programs
from vitis_offload.pipeline.writing.folder import seal

_PLAINEST = "conv"
_FEATURES = (*precedent.COMMON, *precedent.PRECEDENTS)
_MOST_LAYERS_NAMED = 5
_OWN_FLAGS = {"weights_from_workspace": ["--attention=cpu"]}


class Fallback(NamedTuple):
    """What one subgraph adds to the folder."""

    serial_code: bytes  # empty if its own program is the serial one
    tuned_cycles: tuple[int, int]
    serial_cycles: tuple[int, int]
    users: dict[str, list[str]]  # for each trial that bears on it, the modules that do what the trial does
    makers: dict[str, str]


def _sum_bits(filters: Filters) -> int:
    """What its accumulator needs for the worst input that there is."""
    if filters.tensor:
        weights = 128 * filters.shape[3]
    else:
        weights = np.abs(filters.weights.reshape(len(filters.bias), -1), dtype=np.int16).sum(1, dtype=np.int64)
    bias = np.abs(filters.bias, dtype=np.int64) << filters.shift_bias >> 1
    return int((128 * weights + bias).max()).bit_length() + 1


def fallback(graph: LayerGraph, program: Program, owners: list[str], is_serial: bool) -> Fallback:
    target, instructions = program.target, program.instructions
    users = {p.name: layers for p, layers in precedent.uses(instructions, target, _FEATURES, owners).items()}
    for kernel in KernelBuilder(graph, target).kernels:
        windows = kernel.windows[:1] if isinstance(kernel, Products) else [kernel]
        needed = max((_sum_bits(x.filters) for x in windows if isinstance(x, Window) and x.filters), default=0)
        for bits in range(SUM_BITS.start, min(SUM_BITS.stop, needed)):
            users.setdefault(sum_case(bits), []).append(kernel.layer)
    origins = {layer.name: layer.origin for layer in graph.layers}
    users = {name: [origins.get(layer, "") for layer in layers] for name, layers in users.items()}
    makers = {port.name: layer.origin for port, layer in zip(program.outputs, graph.outputs)}
    cycles = timing.cycles_on_both(instructions, target)
    if is_serial:
        return Fallback(b"", cycles, cycles, users, makers)
    serial, places = serial_form(instructions, target)
    verify_serial(program, serial, places)
    return Fallback(isa.encode(serial), cycles, timing.cycles_on_both(serial, target), users, makers)


@cache
def _trial_program(target: Target, name: str) -> tiny_programs.TinyProgram:
    return tiny_programs.compiled(target, *_cases(target)[name]).serial()


@cache
def _cases(target: Target) -> dict[str, tuple]:
    return {case[0]: case for case in cases(target)}


def _trial(name: str, description: str, users: Iterable[str]) -> Trial:
    modules = list(dict.fromkeys(users))
    named = [module for module in modules if module]
    more = f" and {len(named) - _MOST_LAYERS_NAMED} more" if len(named) > _MOST_LAYERS_NAMED else ""
    where = f", which the model needs in {', '.join(named[:_MOST_LAYERS_NAMED])}{more}" if named else ""
    avoidable = name != _PLAINEST and named == modules
    return Trial(
        always=name in map(sum_case, SUM_BITS),
        finding=f"This DPU fails the trial {name} ({description}){where}.",
        flags=_OWN_FLAGS.get(name) or [f"--keep-on-cpu={shlex.quote(module)}" for module in modules if avoidable],
    )


def _cost(target: Target, tuned: np.ndarray, serial: np.ndarray) -> str:
    def span(cycles: np.ndarray) -> str:
        return " to ".join(f"{target.milliseconds(int(count)):.3g}" for count in sorted(cycles))

    return f"By estimate it keeps the DPU for {span(serial)} ms a run, where the tuned one would for {span(tuned)}."


def _otherwise(manifest: Manifest, target: str, schedule: str) -> str:
    plain = replace(manifest, command=[word for word in manifest.command if word != "--scaled-ports"])
    by_amd = f"with AMD's compiler:\n  {proof_plan.build_command(plain, target)} --compiler vai_c_xir"
    safe = f"layer by layer:\n  {proof_plan.build_command(manifest, target)} --schedule safe\nor, failing that, "
    return f"Build it {safe * (schedule != 'safe')}{by_amd}"


def write_proof_folder(bundle: Path, manifest: Manifest, fallbacks: list[Fallback], schedule: str) -> None:
    target, folder = manifest.target, bundle / proof_plan.FOLDER
    folder.mkdir()
    users: dict[str, list[str]] = {_PLAINEST: []}
    for name, modules in (item for part in fallbacks for item in part.users.items()):
        users.setdefault(name, []).extend(modules)
    plain_target = Target(target.fingerprint)
    names = [name for name in _cases(plain_target) if name in users]
    specs = tiny_programs.write((_trial_program(plain_target, name) for name in names), folder)
    seal(folder, Manifest("trials", target, specs, "selftest", version=manifest.version))

    files = {f"{proof_plan.FOLDER}/{s.name}.serial": part.serial_code for s, part in zip(manifest.subgraphs, fallbacks)}
    for file in filter(files.get, files):
        (bundle / file).write_bytes(files[file])
    tuned, serial = np.sum([[part.tuned_cycles, part.serial_cycles] for part in fallbacks], 0)
    flag = target.label or hex(target.fingerprint)
    plan = Plan(
        serial=list(filter(files.get, files)),
        cycles=serial.tolist(),
        cost=_cost(target, tuned, serial),
        trials=[_trial(spec.name, spec.description, users[spec.name]) for spec in specs],
        makers={port: module for part in fallbacks for port, module in part.makers.items()},
        command=proof_plan.build_command(manifest, flag),
        otherwise=_otherwise(manifest, flag, schedule),
    )
    (bundle / proof_plan.PLAN).write_text(json.dumps(plan, indent=1), encoding="utf-8")
