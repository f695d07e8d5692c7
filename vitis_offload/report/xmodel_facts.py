"""The report on an xmodel that came from anywhere."""

from __future__ import annotations

from vitis_offload.bundle.reports import LayerFacts, Report, SubgraphFacts
from vitis_offload.dpu import tokens, xir, xmodel
from vitis_offload.dpu.program import Port
from vitis_offload.report.profile import YARDSTICK, profile, target_facts

_NOT_OPERATORS = ("fix2float", "float2fix", "fix", "const", "stack", "data", "data-fix")


def _ports(ports: list[Port]) -> list[LayerFacts]:
    return [{"name": port.name, "shape": list(port.shape), "fix_point": port.fix} for port in ports]


def xmodel_facts(graph: xir.Graph, name: str) -> Report:
    programs = xmodel.read_programs(graph)
    subgraphs, warnings = [], []
    for program in programs:
        problems = tokens.check_tokens(program.instructions, program.target)
        entry: SubgraphFacts = {
            "name": program.name,
            "inputs": _ports(program.inputs),
            "outputs": _ports(program.outputs),
            "token_problems": problems,
        }
        hangs = any(problem.startswith("deadlock") for problem in problems)
        subgraphs.append(entry if hangs else {**entry, **profile(program)})
        warnings += [f"{program.name}: {problem}" for problem in problems]
    on_dpu = {name for subgraph in graph.dpu_subgraphs() for name in subgraph.all_ops()}
    on_cpu = [op for op in graph.ops.values() if op.name not in on_dpu and op.type not in _NOT_OPERATORS]
    return {
        "kind": "xmodel",
        "model": name,
        **target_facts(programs[0].target),
        "subgraphs": subgraphs,
        "cpu_ops": [{"op": op.type, "path": op.name, "reason": "the xmodel's compiler left it there"} for op in on_cpu],
        "estimate": {
            "dpu_ms": sum(entry.get("estimated_ms", 0) for entry in subgraphs),
            "cautious_dpu_ms": sum(entry.get("cautious_ms", 0) for entry in subgraphs),
            "dpu_method": YARDSTICK,
        },
        "warnings": warnings,
    }
