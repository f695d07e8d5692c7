"""Drives AMD's compiler, vai_c_xir. Its exit status means nothing, so its log and its output are what count."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vitis_offload.dpu.program import Port, Program
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.xmodels.write_quantized import fix_name, quantized_xmodel

FOLDER = "vai_c_xir"
SCRIPT = f"{FOLDER}/compile.sh"
_FAILURE = re.compile(r"\[UNILOG\]\[(?:FATAL|ERROR|Check Failed)[^\n]*|^ERROR:[^\n]*", re.M)
_ON_CPU = re.compile(r"xir::Op\{name = (.*?), type = (.*?)\} has been (?:assigned|allocated) to CPU(?::\s*\[(.*)\])?")
_WAY_OUT = "Use --compiler native, or keep that layer off the DPU with --keep-on-cpu."


def compiled_path(folder: Path, name: str) -> Path:
    return folder / FOLDER / name / f"{name}.xmodel"


def arguments(name: str) -> list[str]:
    """Paths are relative to the job folder, so that a container need mount only its working directory."""
    return ["-x", f"{name}_int.xmodel", "-a", "arch.json", "-o", name, "-n", name]


def _options(folder: Path, name: str) -> list[str]:
    path = folder / FOLDER / f"{name}.options.json"
    return ["-e", path.read_text()] if path.is_file() else []


def write_jobs(folder: Path, graphs: Mapping[str, LayerGraph], target: Target) -> list[str]:
    (folder / FOLDER).mkdir()
    (folder / FOLDER / "arch.json").write_text(json.dumps({"fingerprint": hex(target.fingerprint)}))
    lines = [
        "#!/bin/sh",
        "# Run this where vai_c_xir is installed, then run `offload finish` on the bundle.",
        'cd "$(dirname "$0")" || exit 1',
    ]
    for name, graph in graphs.items():
        (folder / FOLDER / f"{name}_int.xmodel").write_bytes(quantized_xmodel(name, graph))
        users = graph.users()
        if any(len(users[layer]) > 1 for layer in graph.outputs):  # an output that also feeds a layer must be named
            (folder / FOLDER / f"{name}.options.json").write_text(
                json.dumps({"output_ops": ",".join(map(fix_name, graph.outputs))})
            )
        lines.append(shlex.join(["vai_c_xir", *arguments(name), *_options(folder, name)]))
    (folder / SCRIPT).write_text("\n".join(lines) + "\n")
    return list(graphs)


def check_log(name: str, log: str) -> None:
    failure = _FAILURE.search(log)
    if failure:
        raise OffloadError(f"AMD's compiler failed on {name}: {failure[0][:400]}\n{_WAY_OUT}")
    moved = [
        f"{op} ({kind}): {reason or 'no reason given'}"
        for op, kind, reason in _ON_CPU.findall(log)
        if kind != "fix2float"
    ]
    count = re.search(r"DPU subgraph number (\d+)", log)
    if moved or (count and count[1] != "1"):
        pieces = f" into {count[1]} DPU subgraphs" if count else ""
        raise OffloadError(
            f"AMD's compiler split {name}{pieces}, which we expected whole. On the CPU: "
            f"{'; '.join(moved[:5]) or 'it does not say'}.\n{_WAY_OUT}"
        )


def run(folder: Path, name: str, command: str) -> None:
    """In `command`, {dir} stands for the job folder, as in: docker run --rm -v {dir}:/w -w /w IMAGE vai_c_xir"""
    jobs = (folder / FOLDER).resolve()
    compiled_path(folder, name).unlink(missing_ok=True)
    try:
        words = [command] if Path(command).is_file() else shlex.split(command)
        # It runs in the job folder, so paths that are relative to here must be made absolute.
        words = [
            str(Path(word).absolute()) if Path(word).is_file() else word.replace("{dir}", str(jobs)) for word in words
        ]
        words += arguments(name) + _options(folder, name)
        result = subprocess.run(
            words, cwd=jobs, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
    except (OSError, ValueError) as error:
        raise OffloadError(f"Cannot run the compiler command {command!r}: {error}.") from error
    log = result.stdout.decode(errors="replace")
    (jobs / f"{name}.log").write_text(log, encoding="utf-8")
    check_log(name, log)
    if not compiled_path(folder, name).is_file():
        raise OffloadError(
            f"AMD's compiler wrote no xmodel for {name} (exit status {result.returncode}). It ended with: "
            f"{log.strip()[-400:]}"
        )


def _bare(name: str) -> str:
    """AMD's passes append marks such as (TransferMatMulToConv2d) and _inserted_fix_0 to a tensor's name."""
    return re.sub(r"(\(\w*\)|_inserted_fix_\d+|_fix|_upload_\d+|_download_\d+)+_?$", "", name)


def _ports(name: str, layers: list[Layer], ports: list[Port]) -> list[Port]:
    found = {_bare(port.name): port for port in ports}
    if len(ports) != len(layers) or set(found) != {layer.name for layer in layers}:
        raise OffloadError(
            f"AMD's compiler split or changed {name}: "
            f"its DPU subgraph has the tensors {sorted(port.name for port in ports)}, "
            f"and we expected {sorted(map(fix_name, layers))}.\n{_WAY_OUT}"
        )
    for layer in layers:
        port = found[layer.name]
        if port.fix != layer.fix or [size for size in port.shape if size > 1] != [
            size for size in layer.shape if size > 1
        ]:
            raise OffloadError(
                f"AMD's compiler gave {port.name} shape {port.shape} and fix point {port.fix}, "
                f"not {layer.shape} and {layer.fix}."
            )
    return [found[layer.name] for layer in layers]


def matched(name: str, programs: list[Program], graph: LayerGraph, target: Target) -> Program:
    """The one program, with its tensors in the graph's order. They are matched by name: two may have the same shape."""
    if len(programs) != 1:
        raise OffloadError(
            f"AMD's compiler split {name} into {len(programs)} DPU subgraphs, which we expected whole.\n{_WAY_OUT}"
        )
    (program,) = programs
    if program.target.fingerprint != target.fingerprint:
        raise OffloadError(
            f"{name} was compiled for fingerprint {program.target.fingerprint:#x}, not {target.fingerprint:#x}. "
            "Use the bundle's arch.json."
        )
    return replace(
        program, inputs=_ports(name, graph.inputs, program.inputs), outputs=_ports(name, graph.outputs, program.outputs)
    )
