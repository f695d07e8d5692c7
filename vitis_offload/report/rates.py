"""A stream's estimated frames a second, where the DPU's cores, the memory and the CPU's cores all work at once."""

from __future__ import annotations

import math

from vitis_offload.bundle.reports import Estimate, Report, Stream, WideInput
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.report import answer_cost

_CPU_CORES = 4
# DPU cores slow each other. These are the medians over AMD's model zoo, which has no figure for a fourth.
_WORTH_OF_CORES = {1: 1, 2: 2 * 0.92, 3: 3 * 0.77}
_STRIDE = 32  # that the sizes of a detector's input are multiples of


def least_memory_ms(graph: LayerGraph, target: Target) -> float:
    """Before there is code: each weight and each port crosses the memory channel once."""
    ports = sum(math.prod(layer.shape) for layer in (*graph.inputs, *graph.outputs))
    return target.milliseconds((ports + sum(x.weight_count for x in graph.layers)) // target.ruler.bytes_per_cycle)


def stream(report: Report, target: Target) -> Stream:
    """On the slower ruler, with the yardstick's one memory channel shared by all of the DPU's cores."""
    estimate = report["estimate"]
    each_frame_ms = {
        "DPU cores": estimate["slower_dpu_ms"] / _WORTH_OF_CORES[min(target.cores, max(_WORTH_OF_CORES))],
        "memory": sum(subgraph.get("memory_ms", 0) for subgraph in report["subgraphs"]),
        "CPU cores": (estimate["total_ms"] - estimate["dpu_ms"]) / _CPU_CORES,
    }
    limit = max(each_frame_ms, key=each_frame_ms.__getitem__)
    return {"estimated_fps": 1000 / max(each_frame_ms[limit], 1e-3), "bound_by": limit, "dpu_cores": target.cores}


def wide_input(estimate: Estimate, size: tuple[int, ...]) -> WideInput | None:
    """A square letterbox spends nearly half of its pixels on bars. The network's work goes with the pixels."""
    rows = _STRIDE * math.ceil(size[1] * 9 / 16 / _STRIDE)
    if size[0] != size[1] or rows >= size[0]:
        return None
    scaling = estimate["frame_ms"] - estimate.get("calls_ms", 0) - estimate.get("preprocessing_ms", 0)
    scaling -= answer_cost.of_answer(estimate["answer"], 0) if "answer" in estimate else 0
    return {"rows": rows, "columns": size[1], "estimated_ms_saved": scaling * (1 - rows / size[0])}
