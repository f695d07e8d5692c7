"""check, bench and eval."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping

from vitis_offload.cli.console import Console
from vitis_offload.cli.on_device import on_device
from vitis_offload.cli.outputs import check_output_file
from vitis_offload.cli.shipping import named_bundle, remotely
from vitis_offload.device_choice import float_session
from vitis_offload.errors import OffloadError
from vitis_offload.files import read_bytes
from vitis_offload.measure import bench as benching
from vitis_offload.measure import check as checking
from vitis_offload.measure import evaluate as evaluating
from vitis_offload.report import text
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.session import Session
from vitis_offload.tasks.raw.score import Files

_DPU_RUNS, _HOST_RUNS = 5, 2
_MOST_THREADS = 64


def check(arguments: Namespace, console: Console) -> int:
    def work(device: Device) -> tuple[Mapping[str, object], str]:
        with console.step("Checking"):
            result = checking.check(device, arguments.runs or (_DPU_RUNS if device.name == "dpu" else _HOST_RUNS))
        return result, text.checked(result)

    if arguments.host:
        return remotely(arguments, console, "check", "runs", "retry")
    return on_device(named_bundle(arguments), arguments.device, console, work, arguments.retry)


def bench(arguments: Namespace, console: Console) -> int:
    def work(device: Device) -> tuple[Mapping[str, object], str]:
        with console.step("Checking"):  # so that no one quotes the speed of a wrong answer
            checked = checking.check(device, _DPU_RUNS if device.name == "dpu" else 1)
        with console.step("Timing"):
            result = benching.bench(device, arguments.number, arguments.repeat, arguments.threads)
        return {"check": checked, **result}, f"{text.checked(checked)}\n{text.benched(result, device.stand_in)}"

    if (arguments.threads or 1) > _MOST_THREADS:
        raise OffloadError(
            f"--threads {arguments.threads} is over {_MOST_THREADS}. Each thread holds its own DPU buffers."
        )
    if arguments.host:
        return remotely(arguments, console, "bench", "threads", "number", "repeat", "retry")
    return on_device(named_bundle(arguments), arguments.device, console, work, arguments.retry)


def evaluate(arguments: Namespace, console: Console) -> int:
    bundle, data = named_bundle(arguments), arguments.data
    saved = check_output_file(arguments, "save_results", [".json"])
    if saved and saved.is_file() and not read_bytes(saved, 64).lstrip().startswith(b"["):  # such as a data set's labels
        raise OffloadError(f"{saved} is not a results file. Give --save-results another name, so that it is not lost.")
    if arguments.results:
        scored = evaluating.score_results(bundle.manifest, data, arguments.results, arguments.images, console)
        heading = f"{bundle.manifest.model}, by the boxes in {arguments.results}"
        console.result({"model": bundle.manifest.model, **scored}, f"{heading}\n{text.evaluated(scored)}")
        return 0

    def work(device: Device) -> tuple[Mapping[str, object], str]:
        exact = None if device.name == "dpu" else float_session(bundle)
        files = Files(arguments.images, arguments.save_results)
        result = evaluating.evaluate(Session(bundle, device), exact, data, console, files)
        return result, text.evaluated(result)

    return on_device(bundle, arguments.device, console, work)
