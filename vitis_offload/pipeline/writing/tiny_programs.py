"""A folder of tiny programs with their golden bytes: the self-test, and the trials that each bundle carries."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.bundle import contents
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.codegen.emitting.serial import serial_form
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import isa, timing, xir, xmodel
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer
from vitis_offload.ops.feature_cases import graph_of
from vitis_offload.xmodels.attach import standalone_xmodel


class TinyProgram(NamedTuple):
    description: str
    xmodel: bytes
    program: Program
    expected: np.ndarray  # for its inputs' test patterns
    generated: bool = True  # or else written by hand, to try what the compiler avoids

    def with_program(self, program: Program) -> TinyProgram:
        graph = xir.parse(self.xmodel)
        graph.dpu_subgraphs()[0].attrs = xmodel.subgraph_attributes(program, 0)
        return self._replace(xmodel=xir.serialize(graph), program=program)

    def serial(self) -> TinyProgram:
        """So that it fails for its feature alone, and not for its tokens."""
        instructions = serial_form(self.program.instructions, self.program.target)[0]
        return self.with_program(replace(self.program, code=isa.encode(instructions)))


def compiled(target: Target, name: str, description: str, schedule: str, last: Layer) -> TinyProgram:
    graph = graph_of(name, last)
    data, result = standalone_xmodel(name, graph, target, schedule, lambda _: None)
    (expected,) = graph.reference(*(port.test_pattern()[0] for port in result.program.inputs))
    return TinyProgram(description, data, result.program, expected)


def write(programs: Iterable[TinyProgram], folder: Path) -> list[SubgraphSpec]:
    specs = []
    golden: dict[str, Any] = {}
    for description, data, program, expected, generated in programs:
        name, inputs = program.name, {port.name: port.test_pattern() for port in program.inputs}
        verify(program, inputs, {program.outputs[0].name: expected}, ours=generated)
        golden |= {f"{name}.inputs.{index}": x for index, x in enumerate(inputs.values())}
        golden[f"{name}.outputs.0"] = np.ascontiguousarray(expected[None])
        cycles = timing.timeline(program.instructions, program.target).cycles
        specs.append(replace(SubgraphSpec.of(name, program, data, cycles), description=description))
        (folder / specs[-1].file).write_bytes(data)
    np.savez(folder / contents.GOLDEN, **golden)
    return specs
