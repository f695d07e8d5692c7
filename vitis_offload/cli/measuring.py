"""check, bench and eval."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from vitis_offload.cli.console import Console
from vitis_offload.cli.on_device import on_device
from vitis_offload.cli.shipping import named_bundle, remotely
from vitis_offload.device_choice import float_session
from vitis_offload.errors import OffloadError
from vitis_offload.report import text
from vitis_offload.runtime import bench as benching
from vitis_offload.runtime import check as checking
from vitis_offload.runtime import evaluate as evaluating
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.session import Session

_DPU_RUNS, _HOST_RUNS = 5, 2
_MOST_THREADS = 64


def check(arguments: Namespace, console: Console) -> int:
    def work(device: Device) -> tuple[Mapping[str, object], str]:
        with console.step("Checking"):
            result = checking.check(device, arguments.runs or (_DPU_RUNS if device.name == "dpu" else _HOST_RUNS))
        return result, text.checked(result)

    if arguments.host:
        return remotely(arguments, console, "check", "runs")
    return on_device(named_bundle(arguments), arguments.device, console, work)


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
        return remotely(arguments, console, "bench", "threads", "number", "repeat")
    return on_device(named_bundle(arguments), arguments.device, console, work)


def evaluate(arguments: Namespace, console: Console) -> int:
    def work(device: Device) -> tuple[Mapping[str, object], str]:
        exact = None if device.name == "dpu" else float_session(device.bundle)
        result = evaluating.evaluate(Session(device.bundle, device), exact, Path(arguments.data), console)
        return result, text.evaluated(result)

    return on_device(named_bundle(arguments), arguments.device, console, work)
