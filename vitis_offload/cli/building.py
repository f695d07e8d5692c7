"""build, finish and compile."""

from __future__ import annotations

import ast
import hashlib
import json
from argparse import Namespace
from pathlib import Path

from vitis_offload.api import DEFAULT_TARGET
from vitis_offload.bundle.packing import way_to_the_board
from vitis_offload.bundle.reports import Report
from vitis_offload.choices import BY_OPTION
from vitis_offload.cli.console import Console
from vitis_offload.dpu import xir
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.errors import OffloadError
from vitis_offload.files import write_file
from vitis_offload.frontend.sources import other_frameworks
from vitis_offload.pipeline.options import Options, default_output
from vitis_offload.pipeline.writing.folder import check_output
from vitis_offload.report import text

_PREPROCESSING = ("preprocess", "mean", "std", "crop", "letterbox", "interpolation", "bgr")
_MODEL_OPTIONS = (
    "weights",
    "calib",
    "allow",
    "keep_on_cpu",
    "compiler_command",
    "task",
    "head",
    "anchors",
    "labels",
    "scaled_ports",
    "requantize",
    "accept_loss",
    "trust_code",
    "transform_input",
)
_REPEATED_IN_COMMAND = ("input_shape", *_MODEL_OPTIONS, *_PREPROCESSING, "output")
_COMPILER = "vitis-offload"
_DEFAULTS: dict[str, object] = {"extra_time": None, **{name: words[0] for name, words in BY_OPTION.items()}}


def _command(arguments: Namespace) -> list[str]:
    """The command that builds this again, for a board to print with its own --target."""
    words = ["build", arguments.model]
    for name in (*_DEFAULTS, *_REPEATED_IN_COMMAND):
        value, flag = getattr(arguments, name), f"--{name.replace('_', '-')}"
        for item in (
            value
            if isinstance(value, list)
            else [value] * (value is not False and value not in (None, _DEFAULTS.get(name)))
        ):
            shown = (
                ("x" if name == "input_shape" else ",").join(map(str, item)) if isinstance(item, tuple) else str(item)
            )
            words += [flag] if item is True else [f"{flag}={shown}"] if shown.startswith("-") else [flag, shown]
    return words + ["--no-transform-input"] * (arguments.transform_input is False)


def model_options(arguments: Namespace) -> Options:
    other_frameworks.refuse(getattr(arguments, "model", None) or getattr(arguments, "subject", None))
    target = resolve_target(arguments.target or DEFAULT_TARGET)
    given = {
        name: getattr(arguments, name) for name in (*_DEFAULTS, *_MODEL_OPTIONS, "cache") if hasattr(arguments, name)
    }
    steps = {name: getattr(arguments, name) for name in _PREPROCESSING if getattr(arguments, name, None) is not None}
    return Options(target, preprocessing=steps, **given)


def _present(report: Report, bundle: Path | str, closing: str, verbose: bool, console: Console) -> None:
    told = f"{text.details(report, warnings=False)}\n" if verbose else text.summary(report)
    console.result({**report, "bundle": str(bundle)}, f"{told}\n{closing}")
    for warning in text.notices(report):
        console.warn(warning)


def build(arguments: Namespace, console: Console) -> None:
    options, output = model_options(arguments), Path(arguments.output or default_output(arguments.model))
    options.command = _command(arguments)
    check_output(output)
    from vitis_offload.pipeline.build import build_bundle

    report = build_bundle(arguments.model, arguments.input_shape, options, output, console)
    closing = f"Wrote {output}.\n{text.next_steps(report, str(output))}\n{way_to_the_board(output)}"
    _present(report, output, closing, arguments.verbose, console)


def finish(arguments: Namespace, console: Console) -> None:
    from vitis_offload.pipeline.writing import finishing

    report = finishing.finish(Path(arguments.bundle), arguments.compiler_command, console)
    _present(report, arguments.bundle, f"{arguments.bundle} is complete.", arguments.verbose, console)


def _output_ops(arguments: Namespace, console: Console) -> list[str]:
    """vai_c_xir takes a Python literal, so JSON with either kind of quotes."""
    try:
        options = dict(ast.literal_eval(arguments.options or "{}"))
        listed = options.pop("output_ops", [])
        names = ",".join([*([listed] if isinstance(listed, str) else listed), *arguments.output_ops])
    except (ValueError, SyntaxError, TypeError):
        raise OffloadError(
            f'--options takes a dictionary such as {{"output_ops": "a_fix,b_fix"}}, not {arguments.options!r}.'
        ) from None
    for key in options:
        console.warn(f"The option {key!r} belongs to AMD's compiler, and is ignored.")
    return [name.strip() for name in names.split(",") if name.strip()]


def _check_folder_is_ours(xmodel: Path) -> None:
    """AMD's compiler writes the same three names, and what it made is not ours to replace."""
    meta = xmodel.with_name("meta.json")
    taken = [path for path in (xmodel, meta, xmodel.with_name("md5sum.txt")) if path.exists()]
    if taken and not (meta.is_file() and f'"compiler": "{_COMPILER}"'.encode() in meta.read_bytes()):
        raise OffloadError(f"{taken[0]} would be replaced, and is not ours. Give -o another folder, or FILE.xmodel.")


def compile_xmodel(arguments: Namespace, console: Console) -> None:
    if bool(arguments.input) == bool(arguments.xmodel):
        raise OffloadError("Name one xmodel to compile, as in: offload compile IN.xmodel --target T -o OUT.xmodel")
    source, target = Path(arguments.input or arguments.xmodel), resolve_target(arguments.target or DEFAULT_TARGET)
    into_folder = not arguments.output.endswith(".xmodel")
    output = Path(arguments.output, f"{arguments.net_name}.xmodel") if into_folder else Path(arguments.output)
    graph, output_ops = xir.read(source), _output_ops(arguments, console)
    if output.exists() and output.samefile(source):
        raise OffloadError(f"{output} is the input. Give -o another name, so that it is not lost.")
    if into_folder:
        _check_folder_is_ours(output)
    from vitis_offload.xmodels import compile_file

    result = compile_file.compile_xmodel(graph, target, output_ops, arguments.schedule, console)
    write_file(output, result.data)
    if into_folder:
        meta = {
            "lib": "libvart-dpu-runner.so",
            "filename": output.name,
            "kernel": [s["name"] for s in result.subgraphs],
            "target": target.architecture,
            "compiler": _COMPILER,
        }
        write_file(output.with_name("meta.json"), json.dumps(meta, indent=4).encode())
        write_file(
            output.with_name("md5sum.txt"), hashlib.md5(result.data, usedforsecurity=False).hexdigest().encode() + b"\n"
        )
    for warning in result.warnings:
        console.warn(warning)
    against = "the old program" if result.retargeted else "the integer reference"
    lines = [
        f"{s['name']}: an estimated "
        f"{text.dpu_time({'dpu_ms': s['estimated_ms'], 'cautious_dpu_ms': s['cautious_ms']})} on the DPU"
        for s in result.subgraphs
    ]
    lines += [f"On the CPU: {op['name']} ({op['op']}): {op['reason']}" for op in result.cpu_ops]
    lines.append(f"Wrote {output} for {target}. On the simulator it gives the same bytes as {against}.")
    data = {
        "output": str(output),
        "fingerprint": hex(target.fingerprint),
        "retargeted": result.retargeted,
        "subgraphs": result.subgraphs,
    }
    console.result({**data, "cpu_ops": result.cpu_ops, "warnings": result.warnings}, "\n".join(lines))
