"""run."""

from __future__ import annotations

import hashlib
import io
import itertools
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.cli.console import Console
from vitis_offload.cli.inspecting import chosen
from vitis_offload.cli.on_device import on_device
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.errors import OffloadError, first_line
from vitis_offload.files import write_file
from vitis_offload.runtime import images, tasks
from vitis_offload.runtime.bundle import Bundle
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.samples import Sample, Samples, saturation_warnings
from vitis_offload.runtime.session import Session


def _save(path: str, arrays: dict[str, np.ndarray]) -> str:
    """np.savez takes the names as keywords, so it cannot write an output called "file"."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    write_file(Path(path), buffer.getvalue())
    return f"Wrote {path}."


def _picture_path(sample: Sample, kind: str, output: str | None, taken: set[Path]) -> Path:
    """-o itself for the first picture, if it names a PNG; otherwise a name beside it that nothing else has."""
    named, stem = Path(output or ""), f"{Path(sample.name).stem}_{kind}"
    numbered = (named.parent / f"{stem}{count if count > 1 else ''}.png" for count in itertools.count(1))
    path = next(p for p in itertools.chain([named] * (named.suffix == ".png"), numbered) if p.resolve() not in taken)
    taken.add(path.resolve())
    return path


def _describe(name: str, y: np.ndarray) -> tuple[dict[str, object], str]:
    low, high = float(np.nan_to_num(y.min())), float(np.nan_to_num(y.max()))
    facts = {"name": name, "shape": list(y.shape), "dtype": str(y.dtype), "min": low, "max": high}
    return facts, f"  {name}: {y.dtype} {list(y.shape)}, from {low:.4g} to {high:.4g}"


def _run_bundle(device: Device, paths: list[str], output: str | None, console: Console) -> tuple[dict[str, list], str]:
    manifest, session = device.bundle.manifest, Session(device.bundle, device)
    if len(paths) == len(manifest.inputs) > 1 and all(path.endswith(".npy") for path in paths):  # a file for each input
        parts = [Samples(path, [spec], manifest.preprocessing) for path, spec in zip(paths, manifest.inputs)]
        streams: list[Any] = [
            (Sample(each[0].name, [s.inputs[0] for s in each]) for each in zip(*(part.read() for part in parts)))
        ]
    else:
        parts = [
            Samples(path, manifest.inputs, manifest.preprocessing, console.warn if Path(path).is_dir() else None)
            for path in paths
        ]
        streams = [part.read() for part in parts]
    taken = {image.resolve() for part in parts for image in part.images}
    task, results, lines, kept = tasks.task_of(manifest), [], [], []
    for sample in (sample for stream in streams for sample in stream):
        for warning in saturation_warnings(sample.inputs, manifest.inputs):
            console.warn(warning)
        outputs = session.run_flat(sample.inputs)
        described, text = zip(*(_describe(spec.name, y) for spec, y in zip(manifest.outputs, outputs)))
        shown, more = task.show(outputs[0])
        entry = {"input": sample.name, "outputs": described, **shown}
        lines += [f"{sample.name}:", *text, *more]
        if sample.image_size and task.picture_name:
            file = _picture_path(sample, task.picture_name, output, taken)
            write_file(file, images.png(task.picture(outputs[0], sample.image_size)))
            entry[task.picture_name] = str(file)
            lines.append(f"  wrote {file}")
        results.append(entry)
        kept += [outputs] if output else []
    if not results:
        raise OffloadError("None of the images could be read.")
    if output and Path(output).resolve() not in taken:  # several samples are joined along the batch axis
        joined = [
            each[0] if len(each) == 1 else (np.concatenate if each[0].ndim else np.stack)(each) for each in zip(*kept)
        ]
        lines.append(_save(output, {spec.name: value for spec, value in zip(manifest.outputs, joined)}))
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
    lines += [_save(arguments.output, results)] if arguments.output else []
    console.result(
        {"device": "simulator", "hardware": False, "outputs": outputs},
        "\n".join(["Device: the instruction simulator, not hardware", *lines]),
    )


def run(arguments: Namespace, console: Console) -> int | None:
    first, *rest = arguments.paths
    if arguments.output and any(Path(arguments.output).resolve() == Path(path).resolve() for path in arguments.paths):
        raise OffloadError(f"{arguments.output} is also an input. Give -o another name, so that it is not lost.")
    if first.lower().endswith(".xmodel"):
        return _run_xmodel(first, rest, arguments, console)  # type: ignore[func-returns-value]
    if not Path(first, "manifest.json").is_file() and Path(arguments.home, "manifest.json").is_file():
        first, rest = arguments.home, arguments.paths
    bundle = Bundle(first)
    if not rest or arguments.subgraph:
        raise OffloadError("Give the bundle an image, an .npy or an .npz to run on. --subgraph is only for xmodels.")
    return on_device(
        bundle, arguments.device, console, lambda device: _run_bundle(device, rest, arguments.output, console)
    )
