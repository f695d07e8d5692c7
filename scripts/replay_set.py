"""The fixed set that scripts/replay.py compiles. Each commit is compiled by its own copy of this file."""

from __future__ import annotations

import hashlib
import json
import os
import re
import runpy
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import vitis_offload
from vitis_offload import cli
from vitis_offload.codegen import compile_graph
from vitis_offload.dpu import xir, xmodel
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.program import Program
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.options import Options
from vitis_offload.progress import Progress
from vitis_offload.quantize.fitting.rounding import shape_only
from vitis_offload.xmodels.retarget import read_back

DATA = Path(os.environ.get("OFFLOAD_TEST_DATA", Path(__file__).resolve().parents[2] / "shared"))
NETWORKS = ("resnet18", "mobilenet_v2")
OTHER_SIZES = ("B512", "B1600")


def _built(make: Callable[[], Any], shapes: list, weights: str | None) -> list[Program]:
    """A whole trial build, so that the quantizer is replayed too."""
    with tempfile.TemporaryDirectory() as folder:
        vitis_offload.build(make(), shapes, "B4096", output=Path(folder, "out"), weights=weights, effort="fast")
        files = sorted(Path(folder, "out").glob("*.xmodel"))
        return [program for path in files for program in xmodel.read_programs(xir.read(path))]


def _planned(make: Callable[[], Any], shapes: list, weights: str | None, size: str) -> list[Program]:
    """With zeros for weights, which changes no instruction but the shifts and addresses."""
    target = resolve_target(size)
    subgraphs = Analysis(make(), shapes, Options(target, weights), Progress()).partition.subgraphs
    return [compile_graph(shape_only(subgraph.graph), target).program for subgraph in subgraphs]


def _recompiled(path: Path) -> list[Program]:
    graph, programs = xir.read(path), []
    for subgraph in graph.dpu_subgraphs():
        old = xmodel.read_program(graph, subgraph)
        programs.append(compile_graph(read_back(graph, subgraph, old, old.target)[0], old.target).program)
    return programs


def _from_quantized(path: Path) -> list[Program]:
    with tempfile.TemporaryDirectory() as folder:
        cli.main(["compile", str(path), "--target", "B4096", "-o", f"{folder}/out.xmodel", "--json"])
        return xmodel.read_programs(xir.read(Path(folder, "out.xmodel")))


def items() -> dict[str, Callable[[], list[Program]]]:
    cases = runpy.run_path(str(DATA / "cases.py"))["CASES"]
    models = {name: (make, list(shapes), None) for name, (make, shapes, _) in cases.items()}
    models |= {name: (partial(str, name), [(1, 3, 224, 224)], "random") for name in NETWORKS}
    found = {f"{name}@B4096": partial(_built, *model) for name, model in models.items()}
    found |= {f"{name}@{size}": partial(_planned, *models[name], size) for name in models for size in OTHER_SIZES}
    for folder, compile_file in (("compiled", _recompiled), ("quantized", _from_quantized)):
        found |= {path.name: partial(compile_file, path) for path in sorted(DATA.glob(f"xmodels/{folder}/*.xmodel"))}
    return found


def _described(program: Program) -> dict[str, Any]:
    layout = repr((program.region_sizes, [(port.region, port.address) for port in program.inputs + program.outputs]))
    rest = hashlib.sha256(b"".join([layout.encode(), *program.constants.values()])).hexdigest()
    return {"fingerprint": program.target.fingerprint, "code": program.code.hex(), "constants_and_layout": rest}


def main(folder: Path, wanted: str) -> None:
    """Write the programs of each item that `wanted` matches and `folder` lacks."""
    for name, compile_item in items().items():
        if re.search(wanted, name) and not (folder / f"{name}.json").exists():
            print(f"  compiling {name}", file=sys.stderr)
            (folder / "partial").write_text(json.dumps([_described(program) for program in compile_item()]))
            (folder / "partial").replace(folder / f"{name}.json")


if __name__ == "__main__":
    if not Path(vitis_offload.__file__).is_relative_to(sys.argv[1]):
        sys.exit(f"Python found {vitis_offload.__file__}, and not the commit that is being replayed.")
    main(Path(sys.argv[1]), sys.argv[2])
