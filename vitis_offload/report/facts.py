"""The report as plain data. `inspect --json` prints it, and the text and the page are made from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from vitis_offload.bundle.reports import CpuOp, FlowBox, LayerFacts, Report, SubgraphFacts
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.source import Node
from vitis_offload.ops import Curve
from vitis_offload.partitioning import cost, reasons
from vitis_offload.partitioning.partitioner import Partition, Subgraph
from vitis_offload.report import estimates
from vitis_offload.rewrite.approximate import APPROXIMATIONS

PLANNER = "the planner's approximation of the cycle yardstick"


def _layer(layer: Layer, quantized: bool) -> LayerFacts:
    facts: LayerFacts = {
        "name": layer.name,
        "path": layer.origin,
        "kind": layer.kind,
        "shape": list(layer.shape),
        "inputs": [source.name for source in layer.inputs],
        "multiplications": layer.multiplications,
    }
    return {**facts, "fix_point": layer.fix} if quantized else facts


def subgraph_facts(name: str, graph: LayerGraph, quantized: bool) -> SubgraphFacts:
    return {
        "name": name,
        "inputs": [_layer(layer, quantized) for layer in graph.inputs],
        "outputs": [_layer(layer, quantized) for layer in graph.outputs],
        "convolutions": sum(layer.is_convolution for layer in graph.layers),
        "multiplications": graph.multiplications,
        "layers": [_layer(layer, quantized) for layer in graph.layers],
    }


def _flow(partition: Partition, input_names: list[str], output_names: list[str]) -> list[FlowBox]:
    """`main` as a graph to draw: inputs, CPU operators, whole subgraphs and outputs."""
    boxes: list[FlowBox] = []
    made_by: dict[Node | Layer, int] = {}

    def add(label: str, device: str, sources: list[Any], path: str = "") -> int:
        inputs = sorted({made_by[source] for source in sources if source in made_by})
        boxes.append({"label": label, "device": device, "path": path, "inputs": inputs})
        return len(boxes) - 1

    for node, name in zip(partition.source.inputs, input_names):
        made_by[node] = add(name, "input", [])
    for step in partition.steps:
        if isinstance(step, Subgraph):
            box = add(step.name, "dpu", [key if isinstance(key, Layer) else key[0] for key in step.input_keys])
            made_by.update(dict.fromkeys(step.output_keys, box))
        elif step in partition.cpu_ops:
            made_by[step] = add(step.op.removeprefix("nn."), "cpu", step.args, step.origin)
        elif step.args:
            source = partition.downloads[step][0] if step in partition.downloads else step.args[0]
            made_by[step] = made_by[source]
    for node, name in zip(partition.source.outputs, output_names):
        add(name, "output", [node])
    return boxes


def partition_facts(
    partition: Partition,
    input_names: list[str],
    output_names: list[str],
    dpu_ms: float,
    method: str,
    route: estimates.Route | None = None,
) -> Report:
    estimate, skipped = estimates.frame(partition, dpu_ms, route), estimates.skipped_ops(partition, route)
    on_cpu = sum(map(cost.multiplications, partition.cpu_ops))
    on_dpu = sum(subgraph.graph.multiplications for subgraph in partition.subgraphs)
    spent: dict[tuple[str, str], float] = defaultdict(float)  # by kind and reason, as the report groups them
    for node, refusal in partition.cpu_ops.items():
        spent[node.op, refusal.reason] += 0 if node in skipped else partition.milliseconds[node]
    cpu_ops: list[CpuOp] = [
        {
            "op": node.op,
            "path": node.origin,
            "shape": list(node.shape),
            "reason": refusal.reason,
            "way_out": reasons.advice(node, refusal, spent[node.op, refusal.reason]),
            "estimated_ms": partition.milliseconds[node],
            "estimated_share": partition.milliseconds[node] / (estimate["total_ms"] or 1),
            "skipped_by_predict": node in skipped,
        }
        for node, refusal in partition.cpu_ops.items()
    ]
    return {
        "cpu_ops": cpu_ops,
        "dpu_share": on_dpu / (on_dpu + on_cpu) if on_dpu else 0.0,
        "estimate": {**estimate, "dpu_method": method},
        "rewrites": [
            {"rewrite": name, "count": count, "exact": name.partition("=")[0] not in APPROXIMATIONS}
            for name, count in partition.rewrites.most_common()
        ],
        "flow": _flow(partition, input_names, output_names),
    }


def add_layer_errors(subgraphs: list[SubgraphFacts], errors: Mapping[str, Mapping[str, Mapping[str, float]]]) -> None:
    total = sum(entry["noise"] for layers in errors.values() for entry in layers.values()) or 1
    for subgraph in subgraphs:
        for layer in subgraph["layers"]:
            found = errors[subgraph["name"]][layer["name"]]
            layer["sqnr_db"], layer["saturated"] = found["sqnr_db"], found["saturated"]
            layer["error_share"] = found["noise"] / total


def add_ramps(subgraph: SubgraphFacts, exact: LayerGraph) -> None:
    """The int8 layer that ends a curve's ramps has the curve's name. So with attention and norms."""
    kinds = {layer.name: layer.kind for layer in exact.layers if layer.is_composite}
    fitted = {layer.name: layer.ramps for layer in exact.of(Curve)}
    for layer in subgraph["layers"]:
        layer["kind"] = kinds.get(layer["name"], layer["kind"])
        if ramps := fitted.get(layer["name"]):
            layer |= {"ramps": len(ramps.lines), "ramp_error": ramps.error, "rounding_error": ramps.rounding_error}
