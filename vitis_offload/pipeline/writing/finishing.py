"""The last steps of a build, which need things from outside and so can be done later, by `offload finish`."""

from __future__ import annotations

import json
import shlex
import shutil
from pathlib import Path

import numpy as np

from vitis_offload.bundle import contents, packing
from vitis_offload.bundle.manifest import Manifest, SubgraphSpec
from vitis_offload.bundle.reports import Report, SubgraphFacts, set_warning
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import xir, xmodel
from vitis_offload.errors import OffloadError
from vitis_offload.graph.store import load_graph
from vitis_offload.pipeline.writing import board_runtime
from vitis_offload.pipeline.writing.c_sources import add_c_sources
from vitis_offload.pipeline.writing.folder import seal, staged
from vitis_offload.progress import Progress
from vitis_offload.report import estimates, page, profile
from vitis_offload.xmodels import amd_compiler

_UNFINISHED = ("no_code", "no_runtime")  # the codes of warnings


def _adopt(folder: Path, name: str, manifest: Manifest, entry: SubgraphFacts) -> None:
    """Check what AMD's compiler made of a subgraph, and put it in the bundle."""
    data = amd_compiler.compiled_path(folder, name).read_bytes()
    graph = load_graph(folder / contents.int8_graph(name))
    program = amd_compiler.matched(
        name, xmodel.read_programs(xir.parse(data, f"AMD's {name}.xmodel")), graph, manifest.target
    )
    with np.load(folder / contents.GOLDEN) as golden:
        given = {port.name: golden[f"{name}.inputs.{index}"] for index, port in enumerate(program.inputs)}
        wanted = {port.name: golden[f"{name}.outputs.{index}"] for index, port in enumerate(program.outputs)}
    verify(program, given, wanted, ours=False)
    entry |= profile.profile(program)
    del entry["layer_cycles"]
    manifest.subgraphs.append(SubgraphSpec.of(name, program, data, entry["yardstick_cycles"]))
    (folder / manifest.subgraphs[-1].file).write_bytes(data)
    shutil.rmtree(amd_compiler.compiled_path(folder, name).parent)


def _compile_with_amd(
    folder: Path, manifest: Manifest, report: Report, command: str | None, progress: Progress
) -> None:
    entries = {entry["name"]: entry for entry in report["subgraphs"]}
    for name in list(manifest.awaiting_compiler):
        with progress.step(f"AMD's compiler, on {name}"):
            if command:
                amd_compiler.run(folder, name, command)
            if amd_compiler.compiled_path(folder, name).is_file():
                _adopt(folder, name, manifest, entries[name])
                manifest.awaiting_compiler.remove(name)
    manifest.subgraphs.sort(key=lambda subgraph: list(entries).index(subgraph.name))
    estimates.update(report, manifest.target)


def complete(
    folder: Path, final: Path, manifest: Manifest, report: Report, command: str | None, progress: Progress
) -> None:
    """`folder` will become `final`. What cannot be done now becomes a warning that says how to do it later."""
    for code in _UNFINISHED:
        set_warning(report, code, "")
    later = f"To complete it, run: offload finish {shlex.quote(str(final))}"
    if manifest.awaiting_compiler:
        _compile_with_amd(folder, manifest, report, command or shutil.which("vai_c_xir"), progress)
    if manifest.awaiting_compiler:
        script = shlex.quote(str(final / amd_compiler.SCRIPT))
        commands = "\n  ".join(
            shlex.join(["vai_c_xir", *amd_compiler.arguments(name)]) for name in manifest.awaiting_compiler
        )
        how = f"Where vai_c_xir is installed, run `sh {script}`, which does:\n  {commands}"
        set_warning(report, "no_code", f"The bundle has no DPU code yet. {how}\n{later}")
    if not (folder / contents.C_FOLDER).is_dir():
        add_c_sources(folder)
    if not (folder / contents.RUNTIME_FOLDER).is_dir():
        with progress.step("Adding the board's runtime"):
            problem = board_runtime.add_runtime(folder)
        set_warning(report, "no_runtime", problem and f"{problem} It works on the host. {later}")
    (folder / contents.REPORT).write_text(json.dumps(report), encoding="utf-8")
    (folder / contents.REPORT_PAGE).write_text(page.render(report), encoding="utf-8")


def finish(path: Path, command: str | None, progress: Progress) -> Report:
    old = contents.Bundle(path)
    manifest, report = old.manifest, old.report()
    compiled = [amd_compiler.compiled_path(Path(), name) for name in manifest.awaiting_compiler]
    with staged(path) as folder:
        for name in [*filter(old.has, manifest.files), *(str(file) for file in compiled if (path / file).is_file())]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(packing.file_to_copy(old, name) if name in manifest.files else path / name, folder / name)
        complete(folder, path, manifest, report, command, progress)
        seal(folder, manifest)
    unfinished = [text for code, text in report["coded_warnings"].items() if code in _UNFINISHED]
    if unfinished:
        raise OffloadError("\n".join(unfinished))
    return report
