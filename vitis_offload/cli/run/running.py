"""run."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload import tasks
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import Manifest
from vitis_offload.cli.console import Console
from vitis_offload.cli.inspecting import chosen
from vitis_offload.cli.on_device import on_device
from vitis_offload.cli.outputs import check_output_file
from vitis_offload.cli.run.chaining import show_of
from vitis_offload.cli.run.destination import Destination
from vitis_offload.cli.run.streaming import run_stream
from vitis_offload.cli.run.window import check_display
from vitis_offload.data.samples import Sample, Samples
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.errors import OffloadError, first_line
from vitis_offload.files import write_file
from vitis_offload.media.frames import encoded
from vitis_offload.media.recording import CODECS
from vitis_offload.media.signing import signed
from vitis_offload.media.video import is_stream
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.session import Session

_OPTIONS = ("conf", "iou", "classes", "max_det", "agnostic")
_FOR_STREAMS = ("frames", "threads", "track", "serve", "show", "host", "size", "fps", "format", "reconnect")


def _save(path: Path, arrays: dict[str, np.ndarray]) -> str:
    """np.savez takes the names as keywords, so it cannot write an output called "file"."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    write_file(path, buffer.getvalue())
    return f"Wrote {path}."


def _describe(name: str, y: np.ndarray) -> tuple[dict[str, object], str]:
    low, high = float(np.nan_to_num(y.min())), float(np.nan_to_num(y.max()))
    facts = {"name": name, "shape": list(y.shape), "dtype": str(y.dtype), "min": low, "max": high}
    return facts, f"  {name}: {y.dtype} {list(y.shape)}, from {low:.4g} to {high:.4g}"


def _samples(manifest: Manifest, paths: list[str], console: Console) -> tuple[Iterator[Sample], list[Path]]:
    """And the image files among them."""
    if len(paths) == len(manifest.inputs) > 1 and all(path.endswith(".npy") for path in paths):  # a file for each input
        parts = [Samples(path, [spec], manifest.preprocessing) for path, spec in zip(paths, manifest.inputs)]
        joined = zip(*(part.read() for part in parts))
        return (Sample(each[0].name, [sample.tensors[0] for sample in each]) for each in joined), []
    parts = [
        Samples(path, manifest.inputs, manifest.preprocessing, console.warn if Path(path).is_dir() else None)
        for path in paths
    ]
    return (sample for part in parts for sample in part.read()), [image for part in parts for image in part.images]


def _run_bundle(
    device: Device, paths: list[str], arguments: Namespace, options: Any, console: Console
) -> tuple[dict[str, list], str]:
    manifest, session = device.bundle.manifest, Session(device.bundle, device)
    show, (samples, photos) = show_of(session, arguments, console), _samples(manifest, paths, console)
    destination = Destination(arguments, show, photos)
    if photos:
        manifest.check_takes_photos()
    results, lines, kept = [], [], []
    for sample in samples:
        result, outputs = session.answer_and_outputs(sample.given, options)
        show.complete(result)
        described, text = zip(*(_describe(spec.name, y) for spec, y in zip(manifest.outputs, outputs)))
        has_one_answer = sample.frame is not None or manifest.copies == 1  # a batch of tensors has several
        entry = {"input": sample.name, "outputs": described, **(show.facts(result) if has_one_answer else {})}
        lines += [f"{sample.name}:", *((has_one_answer and show.lines(result)) or text)]
        if sample.frame is not None and (file := destination.picture_for(sample.name)):
            write_file(file, signed(encoded(show.picture(result, sample.frame), file)))
            entry[show.picture_key] = str(file)
            lines.append(f"  wrote {file}")
        results.append(entry)
        kept += [outputs] if destination.arrays else []
    if not results:
        raise OffloadError("None of the images could be read.")
    if destination.arrays:  # several samples are joined along the batch axis
        joined = [
            each[0] if len(each) == 1 else (np.concatenate if each[0].ndim else np.stack)(each) for each in zip(*kept)
        ]
        lines.append(_save(destination.arrays, {spec.name: value for spec, value in zip(manifest.outputs, joined)}))
    if destination.json:
        write_file(destination.json, json.dumps({"results": results}).encode())
        lines.append(f"Wrote {destination.json}.")
    return {"results": results}, "\n".join(lines)


def _raw_tensors(paths: list[str], names: list[str]) -> dict[str, np.ndarray]:
    """From .npz files by name, or from .npy files in order."""
    tensors: dict[str, np.ndarray] = {}
    for index, path in enumerate(paths):
        try:
            loaded = np.load(path)
            tensors.update({names[min(index, len(names) - 1)]: loaded} if isinstance(loaded, np.ndarray) else loaded)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise OffloadError(
                f"An xmodel takes raw int8 tensors, and {path} is not an .npy or .npz ({first_line(error)[:80]})."
            ) from None
    return tensors


def _run_xmodel(path: str, inputs: list[str], arguments: Namespace, console: Console) -> None:
    from vitis_offload.dpu import xir, xmodel

    if arguments.device not in ("auto", "simulator"):
        raise OffloadError(f"A bare xmodel runs only on the simulator, not on --device {arguments.device}.")
    output = check_output_file(arguments, "output", [".npz"])
    programs = chosen(xmodel.read_programs(xir.read(path)), arguments.subgraph)
    ports = {port.name: port for program in programs for port in program.inputs}
    if not inputs:
        console.warn("No input was given, so each is a test pattern: the SHAKE-128 of its name.")
    tensors = (
        _raw_tensors(inputs, list(ports)) if inputs else {name: port.test_pattern() for name, port in ports.items()}
    )
    results: dict[str, np.ndarray] = {}
    for program in programs:
        missing = [port for port in program.inputs if port.name not in {**results, **tensors}]
        if missing:
            others = (
                f" Or pick one with --subgraph: {', '.join(p.name for p in programs)}." if len(programs) > 1 else ""
            )
            raise OffloadError(
                f"{program.name} needs the int8 tensor {missing[0].name!r} of shape {missing[0].shape}.{others}"
            )
        with console.step(f"Simulating {program.name}") as advance:
            results |= Simulator(program).run({**results, **tensors}, progress=advance)
    outputs = {
        name: {"shape": list(y.shape), "sha256": hashlib.sha256(y.tobytes()).hexdigest()} for name, y in results.items()
    }
    lines = [f"{name}: int8 {entry['shape']}, sha256 {entry['sha256']}" for name, entry in outputs.items()]
    lines += [_save(output, results)] if output else []
    console.result(
        {"device": "simulator", "hardware": False, "outputs": outputs},
        "\n".join(["Device: the instruction simulator, not hardware", *lines]),
    )


def _options(arguments: Namespace, manifest: Manifest) -> Any:
    given = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    task = tasks.task_of(manifest)
    if given and not task.takes_options:
        flag = f"--{next(iter(given)).replace('_', '-')}"
        raise OffloadError(f"{flag} is for a detector. Build the model with --head to make this one.")
    return task.options(**given)


def _check_flags(arguments: Namespace, has_stream: bool) -> None:
    given = {name for name, value in vars(arguments).items() if value is not None and value is not False}
    if not has_stream and (name := next(filter(given.__contains__, _FOR_STREAMS), None)):
        raise OffloadError(f"--{name} is for a video or a camera.")
    for name, needed in (("then_classes", "then"), ("margin", "then"), ("sudo", "host")):
        if name in given and needed not in given:
            raise OffloadError(f"--{name.replace('_', '-')} goes with --{needed}.")


def run(arguments: Namespace, console: Console) -> int | None:
    first, *rest = arguments.paths
    if first.lower().endswith(".xmodel"):
        _check_flags(arguments, has_stream=False)
        if arguments.then:
            raise OffloadError("--then runs on a detector's boxes, and a bare xmodel gives none. Give a bundle.")
        return _run_xmodel(first, rest, arguments, console)  # type: ignore[func-returns-value]
    if not Path(first, "manifest.json").is_file() and Path(arguments.home, "manifest.json").is_file():
        first, rest = arguments.home, arguments.paths
    bundle = Bundle(first)
    if not rest or arguments.subgraph:
        raise OffloadError(
            "Give the bundle an image, a video, an .npy or an .npz to run on. --subgraph is only for xmodels."
        )
    bundle.manifest.check_gives_answers()
    options = _options(arguments, bundle.manifest)
    _check_flags(arguments, has_stream := any(map(is_stream, rest)))
    if not has_stream:
        work = partial(_run_bundle, paths=rest, arguments=arguments, options=options, console=console)
    elif len(rest) == 1:
        bundle.manifest.check_takes_photos()
        if arguments.host:
            from vitis_offload.cli.run.run_remotely import run_remotely  # a board has no use for it

            return run_remotely(bundle, rest[0], arguments, console)
        check_output_file(arguments, "output", [".json", ".jsonl", *CODECS])
        if arguments.show:
            check_display()
        work = partial(run_stream, name=rest[0], arguments=arguments, options=options, console=console)
    else:
        raise OffloadError("Give one video or camera at a time, with no other input.")
    return on_device(bundle, arguments.device, console, work)
