#!/usr/bin/env python
"""Import, partition and check every torchvision classifier and segmenter, and build the smallest of each family.

Results are kept in a folder, one file for each model, so that the sweep resumes and several copies can share it.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import re
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torchvision

import vitis_offload
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.frontend import zoo
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.execution import HostModel, compare_with_original
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress
from vitis_offload.report import facts

TOLERANCE = 1e-4
SWAPS = ["silu-to-hardswish", "sigmoid-to-hardsigmoid"]
WITH_SWAPS = ("regnet_y_1_6gf", "efficientnet_b0")
FAMILY = r"(efficientnet_v2|mobilenet_v\d|regnet_.|swin_v2|wide_resnet|[a-z]+)"


def size(name: str) -> float:
    return torchvision.models.get_model_weights(name).DEFAULT.meta["num_params"]


def built_in_full(names: list[str]) -> set[str]:
    families = {re.findall(FAMILY, name)[0]: name for name in sorted(names, key=size, reverse=True)}
    return {*families.values(), *WITH_SWAPS}


def measure(name: str, build: bool, allow: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        if build:  # which fails unless the simulator gives the integer reference's bytes
            report = vitis_offload.build(name, weights="random", output=Path(folder, "bundle")).report
        else:
            analysis = Analysis(name, None, Options(resolve_target("zcu104"), "random", allow=allow), Progress())
            names, examples, subgraphs = analysis.imported, analysis.model.examples, analysis.planned_subgraphs()
            dpu_ms = sum(subgraph["estimated_ms"] for subgraph in subgraphs)
            report = facts.partition_facts(
                analysis.partition, names.input_names, names.output_names, dpu_ms, facts.PLANNER
            )
            report["subgraphs"] = subgraphs
            if not allow:
                model = HostModel(analysis.partition, names.input_names, Path(folder, "float.so"))
                report["import_error"] = compare_with_original(
                    names.output_names, analysis.model.example_outputs, model.bound()(examples)
                )
    return {
        "subgraphs": len(report["subgraphs"]),
        "dpu_share": report["dpu_share"],
        "cpu_ops": Counter(op["op"].removeprefix("nn.") for op in report["cpu_ops"]),
        "dpu_ms": report["estimate"]["dpu_ms"],
        "error": report.get("import_error"),
        "built": build,
    }


def record(path: Path, *arguments: Any) -> None:
    warnings.simplefilter("ignore")
    path.write_text(json.dumps(measure(*arguments)))


def row(label: str, result: dict[str, Any]) -> str:
    counts = Counter(result["cpu_ops"]).most_common()
    ops = ", ".join(f"{count} {op}" for op, count in counts[:3]) + (
        f", {sum(n for _, n in counts[3:])} more" if counts[3:] else ""
    )
    error = "" if result["error"] is None else f"{result['error']:.0e}"
    cells = (
        label,
        result["subgraphs"],
        f"{result['dpu_share']:.1%}",
        ops,
        f"{result['dpu_ms']:.1f}",
        error,
        "yes" * result["built"],
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="default: all")
    parser.add_argument("--results", type=Path, default=Path("build/sweep"))
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    every = zoo.classifiers() + zoo.segmenters()
    built = built_in_full(every)
    jobs = {name: (name, name in built, []) for name in arguments.models or every}
    jobs |= {f"{name}, swaps allowed": (name, False, SWAPS) for name in WITH_SWAPS if name in jobs}
    paths = {label: arguments.results / f"{label}.json" for label in jobs}
    for label in sorted(jobs, key=lambda label: size(jobs[label][0])):
        if not paths[label].exists():
            paths[label].touch()  # claims it; an empty file that is left means a failure, and deleting it tries again
            worker = multiprocessing.get_context("fork").Process(target=record, args=(paths[label], *jobs[label]))
            worker.start()
            worker.join()
    results = {label: json.loads(paths[label].read_text() or "null") for label in sorted(jobs)}
    print(
        "| model | subgraphs | on the DPU | CPU operators | DPU ms | float error | built "
        "|\n|---|--:|--:|---|--:|--:|---|"
    )
    print("\n".join(row(label, result) if result else f"| {label} | FAILED |" for label, result in results.items()))
    return int(any(not result or (result["error"] or 0) > TOLERANCE for result in results.values()))


if __name__ == "__main__":
    raise SystemExit(main())
