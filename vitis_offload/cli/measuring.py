"""check, bench, eval and selftest."""
# mypy: disable-error-code="arg-type, typeddict-item, return-value"

from __future__ import annotations

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from vitis_offload.api import DEFAULT_TARGET
from vitis_offload.cli.console import Console
from vitis_offload.cli.on_device import on_device
from vitis_offload.device_choice import device_name, float_session, open_device
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.errors import OffloadError
from vitis_offload.report import text
from vitis_offload.runtime import bench as benching
from vitis_offload.runtime import check as checking
from vitis_offload.runtime import evaluate as evaluating
from vitis_offload.runtime import remote
from vitis_offload.runtime.bundle import Bundle
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.selftest_runner import run_selftest
from vitis_offload.runtime.session import Session

_DPU_RUNS, _HOST_RUNS = 5, 2
_MOST_THREADS = 64


def _bundle(arguments: Namespace) -> Bundle:
    return Bundle(arguments.bundle or arguments.home)


def _remotely(arguments: Namespace, console: Console, command: str, *flags: str) -> int:
    words = [command, "--device", arguments.device, *["--json"] * arguments.json]
    for flag in flags:
        value = getattr(arguments, flag)
        words += [f"--{flag}={item}" for item in (value if isinstance(value, list) else [value]) if item is not None]
    return remote.run_on(arguments.host, _bundle(arguments), words, console.out, console.err)


def check(arguments: Namespace, console: Console) -> int:
    def work(device: Device) -> tuple[Mapping[str, object], str]:
        with console.step("Checking"):
            result = checking.check(device, arguments.runs or (_DPU_RUNS if device.name == "dpu" else _HOST_RUNS))
        return result, text.checked(result)

    if arguments.host:
        return _remotely(arguments, console, "check", "runs")
    return on_device(_bundle(arguments), arguments.device, console, work)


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
        return _remotely(arguments, console, "bench", "threads", "number", "repeat")
    return on_device(_bundle(arguments), arguments.device, console, work)


def evaluate(arguments: Namespace, console: Console) -> int:
    def work(device: Device) -> tuple[Mapping[str, object], str]:
        exact = None if device.name == "dpu" else float_session(device.bundle)
        result = evaluating.evaluate(Session(device.bundle, device), exact, Path(arguments.data), console)
        return result, text.evaluated(result)

    return on_device(_bundle(arguments), arguments.device, console, work)


def selftest(arguments: Namespace, console: Console) -> int:
    if arguments.output:
        target = resolve_target(arguments.target or DEFAULT_TARGET)
        from vitis_offload.pipeline.selftest_programs import write_selftest

        written = write_selftest(Path(arguments.output), target, console)
        advice = (
            "Copy it to the board, and there run: ./offload selftest\nOr from here: "
            f"offload selftest {arguments.output} --host USER@BOARD"
        )
        console.result(
            written, f"Wrote {len(written['programs'])} programs for {target} to {arguments.output}.\n{advice}"
        )
        return 0
    if (
        not Path(arguments.bundle or arguments.home, "manifest.json").is_file()
        or _bundle(arguments).manifest.kind != "selftest"
    ):
        raise OffloadError(
            "There is no self-test bundle here. Make one on the host with: offload selftest --target T -o DIR"
        )
    if arguments.host:
        return _remotely(arguments, console, "selftest", "skip")
    bundle = _bundle(arguments)
    name = device_name(bundle, arguments.device)
    device = open_device(bundle, "simulator" if name == "reference" else name, guarded=True)
    console.say(
        f"offload {bundle.manifest.version} self-test for {bundle.manifest.target}\nDevice: {device.description}"
    )
    result = run_selftest(device, arguments.skip, lambda entry: console.say(text.selftest_line(entry)))
    heading = {
        "fingerprint": hex(bundle.manifest.target.fingerprint),
        "device": device.name,
        "stand_in": device.stand_in or None,
    }
    console.result({**heading, **result}, text.selftest_verdict(result))
    return 0 if result["passed"] else 1
