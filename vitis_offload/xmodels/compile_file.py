"""`offload compile`: a quantized or an already compiled xmodel in, one for the target out."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field

from vitis_offload.bundle.reports import SubgraphFacts
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import timing, tokens, xir, xmodel
from vitis_offload.dpu.isa import MAX_REGION_BYTES
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError, ProgramError, VerificationError, malformed
from vitis_offload.progress import Progress
from vitis_offload.xmodels.attach import attach
from vitis_offload.xmodels.partition import DpuPart, XmodelSplit
from vitis_offload.xmodels.retarget import read_back


@dataclass
class CompileResult:
    data: bytes
    retargeted: bool
    subgraphs: list[SubgraphFacts] = field(default_factory=list)
    cpu_ops: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _check_tensors(graph: xir.Graph) -> None:
    for op in graph.ops.values():
        fix = op.attrs.get("fix_point", op.tensor.attrs.get("fix_point", 0))
        if not 0 < math.prod(op.tensor.shape) <= MAX_REGION_BYTES or not isinstance(fix, int) or abs(fix) > 100:
            raise OffloadError(
                f"Tensor {op.tensor.name[:80]!r} has shape {op.tensor.shape[:8]} and fix point {fix!r:.20}, "
                "which no DPU holds."
            )


def _compile_part(
    graph: xir.Graph, part: DpuPart, target: Target, schedule: str, old: Program | None, progress: Progress
) -> Program:
    with progress.step("Generating code") as advance:
        attach(graph, part.subgraph, part.layers, part.arrays, target, schedule, advance)
    program = xmodel.read_program(graph, part.subgraph)
    inputs = {port.name: port.test_pattern() for port in program.inputs}
    with progress.step("Checking on the simulator") as advance:
        values = part.layers.reference(
            *(x.reshape(layer.shape) for x, layer in zip(inputs.values(), part.layers.inputs))
        )
        expected = {port.name: value for port, value in zip(program.outputs, values)}
        for port in program.outputs:
            if expected[port.name].size != math.prod(port.shape):
                raise ValueError(f"the shape of {port.name!r} does not follow from the operators before it")
        verify(program, inputs, expected, advance)
        for name, value in (Simulator(old).run(inputs) if old else {}).items():
            if value.tobytes() != expected[name].tobytes():
                raise VerificationError(
                    f"The old program's {name!r} differs from what its operators describe, so it cannot be "
                    "retargeted exactly. Compile the quantized xmodel that it came from."
                )
    return program


def _is_as_good(old: Program, new: Program) -> bool:
    """Whether the old program is sound, and the new one slower on a ruler or quicker on neither."""
    if old.target.fingerprint != new.target.fingerprint:
        return False
    try:
        before, after = (timing.cycles_on_both(program.instructions, new.target) for program in (old, new))
    except ProgramError:
        return False
    beaten = after != before and all(ours <= theirs for ours, theirs in zip(after, before))
    return not beaten and not tokens.check_tokens(old.instructions, old.target)


def _best_program(
    graph: xir.Graph, part: DpuPart, target: Target, schedule: str, old: Program | None, progress: Progress
) -> Program:
    """Our program, or the old one where ours cannot beat it. The subgraph holds whichever is returned."""
    subgraph, ops = part.subgraph, [graph.ops[name] for name in part.subgraph.all_ops()]
    attrs, children, tensors = subgraph.attrs, subgraph.children, [copy.deepcopy(op.tensor) for op in ops]
    program = _compile_part(graph, part, target, schedule, old, progress)
    if old is None or schedule != "fast" or not _is_as_good(old, program):
        return program
    subgraph.attrs, subgraph.children = attrs, children
    for op, tensor in zip(ops, tensors):
        op.tensor = tensor
    return old


def compile_xmodel(
    graph: xir.Graph,
    target: Target,
    output_ops: list[str] | None = None,
    schedule: str = "fast",
    progress: Progress | None = None,
) -> CompileResult:
    """Each new program is checked on the simulator: against the old one if there is one, else against its layers."""
    progress = progress or Progress()
    _check_tensors(graph)
    old = {program.name: program for program in xmodel.read_programs(graph)} if graph.dpu_subgraphs() else {}
    result = CompileResult(b"", retargeted=bool(old))
    with malformed("The xmodel"):
        if old:
            if output_ops:
                raise OffloadError(
                    "output_ops works only on a quantized xmodel: a compiled one keeps its subgraphs' outputs."
                )
            parts = [DpuPart(s, *read_back(graph, s, old[s.name], target)) for s in graph.dpu_subgraphs()]
            on_cpu = [
                graph.ops[name] for s in graph.root.children if s.attrs.get("device") == "CPU" for name in s.all_ops()
            ]
            listed = [op for op in on_cpu if op.type not in ("fix2float", "float2fix", "fix", "const", "stack")]
            result.cpu_ops = [
                {"op": op.type, "name": op.name, "reason": "it was on the CPU in the compiled xmodel"} for op in listed
            ]
        elif any(op.type == "fix" for op in graph.ops.values()):
            partition = XmodelSplit(graph, target, output_ops or [])
            graph, parts, result.cpu_ops, result.warnings = (
                partition.graph,
                partition.parts,
                partition.cpu_ops,
                partition.warnings,
            )
        else:
            raise OffloadError(
                "This xmodel is neither quantized nor compiled. Quantize it, or use `offload build` on the model."
            )
    if not parts:
        result.warnings.append("Nothing in this xmodel can run on the DPU.")
    # Shapes that contradict each other show only when the layers are used, where they look like a fault of ours.
    with malformed("The xmodel", "If AMD's tools accept this file, the fault is in offload: please report it."):
        for part in parts:
            program = _best_program(graph, part, target, schedule, old.get(part.subgraph.name), progress)
            if program is old.get(program.name):
                result.warnings.append(f"{program.name} keeps its original program, which ours does not beat.")
            cycles, cautious = timing.cycles_on_both(program.instructions, target)
            result.subgraphs.append(
                {
                    "name": program.name,
                    "yardstick_cycles": cycles,
                    "estimated_ms": target.milliseconds(cycles),
                    "cautious_cycles": cautious,
                    "cautious_ms": target.milliseconds(cautious),
                }
            )
        result.data = xir.serialize(graph)
    return result
