"""The estimated time of a whole frame: on the DPU, on a Cortex-A53, and in the calls between them."""

from __future__ import annotations

import math
from typing import NamedTuple

from vitis_offload.bundle.reports import Estimate, Report, set_warning
from vitis_offload.dpu.target import Target
from vitis_offload.graph.source import Node
from vitis_offload.partitioning import cost
from vitis_offload.partitioning.partitioner import Partition
from vitis_offload.report import answer_cost, rates, text

_MS_PER_BYTE = 1e-6  # the published 4 ns to stream a float
_BYTES_PER_FLOAT_INPUT = 5  # a level is read, and a float written
_WORTH_A_WARNING = 0.1  # of the time


class Route(NamedTuple):
    """How `predict` gets from a frame to its answer, or a reader from a crop to its text."""

    fitting_ms: float | None  # from the frame to the input's bytes; None for a crop, whose size is not known
    table: bool  # pixels go straight to int8
    grids: bool  # the answer comes straight from int8
    answer: str = "boxes"
    decoding_ms: float | None = None  # None where that is a search through all of the outputs


def skipped_ops(partition: Partition, route: Route | None) -> list[Node]:
    """The CPU's operators that `predict` does not run."""
    if not route or not partition.subgraphs:
        return []
    places = [at for at, step in enumerate(partition.steps) if not isinstance(step, Node)]
    steps = partition.steps[: places[0]] * route.table + partition.steps[places[-1] :] * route.grids
    return [step for step in steps if isinstance(step, Node) and step in partition.cpu_ops]


def _decoding_ms(partition: Partition, route: Route) -> float:
    if route.decoding_ms is not None:
        return route.decoding_ms
    outputs = [math.prod(node.shape) for node in partition.source.outputs]
    ports = partition.subgraphs[-1].graph.outputs if route.grids else []
    searched = sum(math.prod(layer.shape) for layer in ports) if route.grids else 4 * sum(outputs)
    masks = answer_cost.of_masks(outputs[-1]) if route.answer == "masks" else 0
    return answer_cost.of_search(searched, selects=route.fitting_ms is not None) + masks


def _around_the_network(partition: Partition, route: Route | None) -> Estimate:
    if not route or route.fitting_ms is None:
        return {}
    floats = 0 if route.table else _BYTES_PER_FLOAT_INPUT * math.prod(partition.source.inputs[0].shape)
    return {
        "preprocessing_ms": route.fitting_ms + floats * _MS_PER_BYTE,
        "decoding_ms": _decoding_ms(partition, route),
        "answer": f"{answer_cost.MASKS} masks" if route.answer == "masks" else route.answer,
    }


def frame(partition: Partition, dpu_ms: float, route: Route | None = None) -> Estimate:
    """From a 1080p frame to the answer; or, for a model that takes no photos, from its inputs to its outputs.

    The total is `dpu_ms`, `cpu_ms` and `conversions_ms`. The last of them includes `calls_ms`.
    """
    graphs, skipped = [subgraph.graph for subgraph in partition.subgraphs], skipped_ops(partition, route)
    pairs = (
        pair
        for sub in partition.subgraphs[: -1 if route and route.grids else None]
        for pair in zip(sub.output_keys, sub.graph.outputs)
    )
    converted = [layer for graph in (graphs[1:] if route and route.table else graphs) for layer in graph.inputs]
    converted += [port for key, port in pairs if key in partition.converted_whole]
    passed = [layer for graph in graphs for layer in (*graph.inputs, *graph.outputs)]
    around = _around_the_network(partition, route)
    cpu = sum(partition.milliseconds[node] for node in partition.cpu_ops if node not in skipped)
    cpu += around.get("preprocessing_ms", 0) + (_decoding_ms(partition, route) if route else 0)
    calls = cost.CALL_MS * len(graphs)
    conversions = calls + cost.conversion_milliseconds(converted)
    conversions += cost.passing_milliseconds(passed) - cost.passing_milliseconds(converted)
    parts: Estimate = {"dpu_ms": dpu_ms, "cpu_ms": cpu, "conversions_ms": conversions, "calls_ms": calls}
    return {**parts, **around, "total_ms": dpu_ms + cpu + conversions}


def _causes(report: Report) -> list[tuple[float, str]]:
    """Those that the user can do something about. Every model has one call, and its ports to convert."""
    estimate, count = report["estimate"], len(report["subgraphs"])
    calls, groups = estimate.get("calls_ms", 0), text.grouped_cpu_ops(report)
    split = f" The model is split at {', '.join(dict.fromkeys(op['op'] for op, _ in groups))}."
    causes = [
        (calls, f"{text.counted(count, 'call')} to the DPU.{split}"),
        (estimate["conversions_ms"] - calls, f"converting tensors to and from int8, and passing them.{split}"),
    ] * (count > 1)
    for first, ops in groups:
        spent = sum(op["estimated_ms"] for op in ops if not op.get("skipped_by_predict"))
        causes.append((spent, f"{first['op']} on the CPU: {first['reason']}. {first['way_out']}".strip()))
    return causes


def _share_warning(report: Report) -> str:
    """Resizing a frame and making its answer are left out, since no change to the model's split would save them."""
    estimate = report["estimate"]
    dpu = estimate["slower_dpu_ms"]
    total = estimate["frame_ms"] - estimate.get("preprocessing_ms", 0) - estimate.get("decoding_ms", 0)
    causes = _causes(report)
    if not dpu or 2 * dpu >= total or not causes:
        return ""
    spent, cause = max(causes)
    if spent < _WORTH_A_WARNING * total:
        return ""
    share = f"{math.floor(100 * dpu / total)}% of the model's own estimated {text.milliseconds(total)}"
    return f"The DPU has only {share}, under half. Of the rest, {text.milliseconds(spent)} is {cause}"


def update(report: Report, target: Target) -> None:
    """Brings the totals, the rate, the shares and the warning in line with the subgraphs' own times."""
    estimate, subgraphs = report["estimate"], report["subgraphs"]
    estimate["dpu_ms"] = sum(subgraph.get("estimated_ms", 0) for subgraph in subgraphs)
    estimate["cautious_dpu_ms"] = sum(x.get("cautious_ms", x.get("estimated_ms", 0)) for x in subgraphs)
    estimate["total_ms"] = estimate["dpu_ms"] + estimate["cpu_ms"] + estimate["conversions_ms"]
    estimate["slower_dpu_ms"] = max(estimate["dpu_ms"], estimate["cautious_dpu_ms"])
    estimate["frame_ms"] = estimate["slower_dpu_ms"] + estimate["cpu_ms"] + estimate["conversions_ms"]
    for op in report["cpu_ops"]:
        op["estimated_share"] = 0 if op.get("skipped_by_predict") else op["estimated_ms"] / (estimate["frame_ms"] or 1)
    report["stream"] = rates.stream(report, target)
    set_warning(report, "dpu_share", _share_warning(report))
