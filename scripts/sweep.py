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
import textwrap
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torchvision

import vitis_offload
from vitis_offload.bundle.reports import Report
from vitis_offload.cli import process
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.frontend.sources import zoo
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.checks.import_check import check_import
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress
from vitis_offload.report import facts

TOLERANCE = 1e-4
FAMILY = r"(efficientnet_v2|mobilenet_v\d|regnet_.|swin_v2|wide_resnet|[a-z]+)"
ALSO_BUILT = {"resnet50", "deeplabv3_resnet101", "mobilenet_v2"}  # timing.md gives their cycles
PAGE = Path(__file__).parents[1] / "docs" / "reference" / "models.md"
TEXT = """# torchvision's models

`scripts/sweep.py` measures these, for a ZCU104, with no flags, and with seeded stand-in weights and batch-norm
statistics. It resumes where it stopped, and with `--page` it writes this page.
These are from release {version}.{coverage}

- **On the DPU** is the share of the multiplications.
- **Frame ms** is an estimate: the DPU, the Cortex-A53's operators, the conversions and the calls. For a built model it
  runs from a 1080p frame to the answer, and otherwise from the input tensor to the output.
  [Timing](../internals/timing.md) gives the method.
- **DPU ms** is the DPU's part: the cycle yardstick where the model was built, and otherwise the planner's approximation
  of it, with a typical number of [ramps](operators.md#smooth-activations). That can be a tenth more than
  the time of its generated code, as for DeepLab.
- **Float error** is relative, between the imported, rewritten model and PyTorch.
- **Built** models went through to machine code that is bit-exact on the simulator.

{table}
"""
HEADER = """| model | subgraphs | on the DPU | CPU operators | frame ms | DPU ms | float error | built |
|---|--:|--:|---|--:|--:|--:|---|"""


def size(name: str) -> float:
    return torchvision.models.get_model_weights(name).DEFAULT.meta["num_params"]


def smallest_of_each_family(names: list[str]) -> set[str]:
    return set({re.findall(FAMILY, name)[0]: name for name in sorted(names, key=size, reverse=True)}.values())


def planned(name: str, folder: Path) -> Report:
    analysis = Analysis(name, None, Options(resolve_target("zcu104"), "random"), Progress())
    names, subgraphs = (analysis.imported.input_names, analysis.imported.output_names), analysis.planned_subgraphs()
    dpu_ms = sum(subgraph["estimated_ms"] for subgraph in subgraphs)
    imported = HostModel(analysis.partition, names[0], folder / "float.so").bound()
    return {
        **facts.partition_facts(analysis.partition, *names, dpu_ms, facts.PLANNER),
        "subgraphs": subgraphs,
        "import_error": check_import(analysis.model, names[1], imported),
    }


def built(name: str, folder: Path) -> Report:
    """Fails unless the simulator gives the integer reference's bytes."""
    return vitis_offload.build(name, weights="random", output=folder / "bundle", cache=False).report


def record(path: Path, name: str, build: bool) -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        report = (built if build else planned)(name, Path(folder))
    result = {
        "subgraphs": len(report["subgraphs"]),
        "dpu_share": report["dpu_share"],
        "cpu_ops": Counter(op["op"].removeprefix("nn.") for op in report["cpu_ops"]),
        "frame_ms": report["estimate"]["total_ms"],
        "dpu_ms": report["estimate"]["dpu_ms"],
        "error": report["import_error"],
        "built": build,
    }
    path.write_text(json.dumps(result))


def row(name: str, result: dict[str, Any]) -> str:
    counts = Counter(result["cpu_ops"]).most_common()
    rest = [f"{sum(count for _, count in counts[3:])} more"] if counts[3:] else []
    cells = (
        name,
        result["subgraphs"],
        f"{result['dpu_share']:.1%}",
        ", ".join([f"{count} {op}" for op, count in counts[:3]] + rest),
        f"{result['frame_ms']:.1f}",
        f"{result['dpu_ms']:.1f}",
        f"{result['error']:.0e}",
        "yes" * result["built"],
    )
    return f"| {' | '.join(map(str, cells))} |"


def table(results: dict[str, Any]) -> str:
    return "\n".join([HEADER, *(row(name, x) if x else f"| {name} | FAILED |" for name, x in sorted(results.items()))])


def page(folder: Path, names: list[str]) -> str:
    """From the results that there are. That of a build comes after, and so replaces, that of a plan."""
    paths = [(name, folder / f"{name}{kind}.json") for kind in ("", ".built") for name in names]
    results = {name: json.loads(path.read_text()) for name, path in paths if path.exists() and path.stat().st_size}
    missing = ", ".join(sorted(set(names) - set(results)))
    coverage = f"\n\n{textwrap.fill(f'Not measured with that release: {missing}.', 120)}" if missing else ""
    return TEXT.format(version=vitis_offload.__version__, coverage=coverage, table=table(results))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="default: all")
    parser.add_argument("--results", type=Path, default=Path("build/sweep"))
    parser.add_argument("--no-builds", action="store_true", help="only import, partition, plan and check")
    parser.add_argument("--page", action="store_true", help="measure nothing, and write docs/reference/models.md")
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    every = zoo.classifiers() + zoo.segmenters()
    if arguments.page:
        PAGE.write_text(page(arguments.results, every))
        return 0
    process.tune()
    to_build = set() if arguments.no_builds else smallest_of_each_family(every) | ALSO_BUILT
    paths = {
        name: arguments.results / f"{name}{'.built' * (name in to_build)}.json" for name in arguments.models or every
    }
    for name in sorted(paths, key=size):
        if not paths[name].exists():
            paths[name].touch()  # claims it; an empty file that is left means a failure, and deleting it tries again
            worker = multiprocessing.get_context("fork").Process(
                target=record, args=(paths[name], name, name in to_build)
            )
            worker.start()
            worker.join()
    results = {name: json.loads(paths[name].read_text() or "null") for name in sorted(paths)}
    print(table(results))
    return int(any(not result or result["error"] > TOLERANCE for result in results.values()))


if __name__ == "__main__":
    raise SystemExit(main())
