"""The code generator's front door."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from vitis_offload.choices import SCHEDULES
from vitis_offload.codegen.emitting import ddr
from vitis_offload.codegen.emitting.emit import Emitter
from vitis_offload.codegen.emitting.serial import serial_form
from vitis_offload.codegen.emitting.synchronize import synchronize
from vitis_offload.codegen.homes import KernelBuilder
from vitis_offload.codegen.planning.plan import Task
from vitis_offload.codegen.planning.planner import Planner
from vitis_offload.dpu import isa, timing
from vitis_offload.dpu.program import Port, Program
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.views import CONSTANTS, INPUTS, OUTPUTS, WORKSPACE, View

_REGION_NAMES = {WORKSPACE: "workspace", INPUTS: "inputs", OUTPUTS: "outputs"}


@dataclass
class Compiled:
    graph: LayerGraph
    program: Program
    plan: list[Task]
    instruction_layers: list[str]  # whose work each instruction is
    stored: dict[str, int]  # where each array that was asked to be stored lies among the constants


def _quiet(_: float) -> None:
    pass


def _plan(lowering: KernelBuilder, schedule: str, progress: Callable[[float], None]) -> list[Task]:
    if schedule not in SCHEDULES:
        raise OffloadError(f"Unknown schedule {schedule!r}. Use one of: {', '.join(SCHEDULES)}.")
    return Planner(lowering.kernels, lowering.target, fast=schedule != "safe").plan(progress)


def estimate_on_both(graph: LayerGraph, target: Target, schedule: str = "fast") -> tuple[int, int]:
    """The planner's own figures for the yardstick and the cautious ruler. They are rougher, but need no code."""
    if schedule == "serial":  # the planner has no figure for it
        return timing.cycles_on_both(compile_graph(graph, target, schedule=schedule).program.instructions, target)
    plan = _plan(KernelBuilder(graph, target), schedule, _quiet)
    return round(sum(task.estimates[0] for task in plan)), round(sum(task.estimates[1] for task in plan))


def _ports(layers: list[Layer], views: list[View]) -> list[Port]:
    return [Port(x.name, (1, *x.shape), x.fix, view.storage.region, view.address()) for x, view in zip(layers, views)]


def compile_graph(
    graph: LayerGraph,
    target: Target,
    name: str = "graph",
    schedule: str = "fast",
    progress: Callable[[float], None] = _quiet,
    store: Mapping[str, np.ndarray] | None = None,
) -> Compiled:
    """The layers must have unique names. The arrays in `store` go whole among the constants, used or not."""
    constants = ddr.Constants()
    stored = {key: constants.address(array) for key, array in (store or {}).items()}
    ddr.check_region("weights", len(constants.data))
    # Refuse what can never fit before spending time on a plan. Inner maps may stay on chip, so they are judged later.
    for region, layers in ((INPUTS, graph.inputs), (OUTPUTS, graph.outputs)):
        ddr.check_region(_REGION_NAMES[region], sum(math.prod(layer.shape) for layer in layers))
    lowering = KernelBuilder(graph, target)
    plan = _plan(lowering, schedule, lambda done: progress(0.4 * done))
    sizes = ddr.assign_addresses(plan, [view.storage for view in lowering.inputs + lowering.outputs], constants)
    for region, size in sizes.items():
        ddr.check_region(_REGION_NAMES[region], size)
    emitter = Emitter(target, constants, fast=schedule != "safe")
    emitter.emit(plan, lambda done: progress(0.4 + 0.2 * done))
    constants.address(np.full(ddr.ALIGNMENT, -1, np.int8))  # the margin after the last constant
    ddr.check_region("weights", len(constants.data))
    order = synchronize(emitter.instructions, emitter.streams, target)
    instructions = [*(emitter.instructions[index] for index in order), isa.Instruction("END")]
    owners = [*(emitter.layers[index] if index < len(emitter.layers) else "" for index in order), ""]
    if schedule == "serial":
        instructions, places = serial_form(instructions, target)
        owners = ["" if place is None else owners[place] for place in places]
    program = Program(
        name=name,
        target=target,
        code=isa.encode(instructions),
        region_sizes={CONSTANTS: len(constants.data), **sizes},
        constants={CONSTANTS: bytes(constants.data)},
        inputs=_ports(graph.inputs, lowering.inputs),
        outputs=_ports(graph.outputs, lowering.outputs),
    )
    return Compiled(graph, program, plan, owners, stored)
