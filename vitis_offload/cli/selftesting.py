"""selftest: write one, run one, or read the file that a run wrote."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from argparse import Namespace
from pathlib import Path

from vitis_offload.api import DEFAULT_TARGET
from vitis_offload.bundle import manifest, packing
from vitis_offload.cli.console import Console
from vitis_offload.cli.outputs import check_output_file
from vitis_offload.cli.shipping import named_bundle, remotely
from vitis_offload.device_choice import device_name, open_device
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.files import unclaimed, write_file
from vitis_offload.selftest import reading, runner
from vitis_offload.selftest.runner import Record

_DEFAULT_RECORD = "selftest-result.json"
_WHERE_TO_SEND = (
    "Whether it passed or not, please attach it to a new issue titled `Board report`, in the tracker of the repository "
    "that you got vitis-offload from."
)


def _write(arguments: Namespace, console: Console) -> int:
    target, folder = resolve_target(arguments.target or DEFAULT_TARGET), Path(arguments.output)
    from vitis_offload.selftest.programs import write_selftest

    result = write_selftest(folder, target, console)
    console.result(
        result,
        f"Wrote {len(result['programs'])} programs and {len(result['probes'])} timing probes for {target} to {folder}."
        f"\n{packing.way_to_the_board(folder, 'selftest')}\nOr at once: offload selftest {folder} --host root@BOARD",
    )
    return 0


def _is_free(path: Path) -> bool:
    """An earlier self-test's record may be replaced."""
    with contextlib.suppress(OSError, ValueError, AttributeError, RecursionError):
        return json.loads(path.read_bytes()).keys() >= {"fingerprint", "programs", "stuck_by"}
    return not os.path.lexists(path)


def _keep(record: Record, arguments: Namespace, console: Console) -> str:
    """A run on a DPU always leaves its file. Returns what to say of that."""
    if record["device"] != "dpu" and not arguments.result:
        return ""
    path = Path(arguments.result) if arguments.result else unclaimed(Path(_DEFAULT_RECORD), _is_free)
    try:
        write_file(path, json.dumps(record, indent=1).encode())
    except OffloadError as error:
        console.warn(f"{error} Report what is printed instead.")
        return ""
    return f"\nWrote {path}. {_WHERE_TO_SEND} `offload selftest {path}` reads it."


def _show(record: Record, console: Console, ending: str = "") -> int:
    timing = reading.timing(record)
    console.result({**record, "timing": timing}, reading.verdict(record, timing) + ending)
    return 0 if record["passed"] else 1


def _show_all(record: Record, console: Console, ending: str = "") -> int:
    console.say("\n".join([reading.heading(record), *map(reading.line, record["programs"])]))
    return _show(record, console, ending)


def _read(path: Path, console: Console) -> int:
    with malformed(str(path), f"It should be the {_DEFAULT_RECORD} that a self-test wrote."):
        return _show_all(json.loads(path.read_bytes()), console)


def _run_remotely(arguments: Namespace, console: Console) -> int:
    with tempfile.TemporaryFile("w+") as printed, console.step(f"Testing {arguments.host}, for about a minute"):
        status = remotely(arguments, console, "selftest", "skip", json_into=printed)
        printed.seek(0)
        text = printed.read()
    if "{" not in text:  # it has said why
        return status or 2
    with malformed(f"The answer from {arguments.host}"):
        record = json.loads(text[text.index("{") :])  # a login script may have printed first
        return _show_all(record, console, _keep(record, arguments, console))


def _run(arguments: Namespace, console: Console) -> int:
    bundle = named_bundle(arguments)
    name = device_name(bundle, arguments.device)
    runner.prepare_vart()
    device = open_device(bundle, "simulator" if name == "reference" else name)
    console.say(f"offload {bundle.manifest.version} self-test for {bundle.manifest.target}")
    console.say(f"Device: {device.description}")
    record = runner.run_selftest(device, arguments.skip, lambda entry: console.say(reading.line(entry)))
    return _show(record, console, _keep(record, arguments, console))


def selftest(arguments: Namespace, console: Console) -> int:
    if arguments.output:
        return _write(arguments, console)
    path = Path(arguments.bundle or arguments.home)
    if path.is_file():
        return _read(path, console)
    if not (path / manifest.NAME).is_file() or named_bundle(arguments).manifest.kind != "selftest":
        raise OffloadError(
            "There is no self-test bundle here. Make one on the host with: offload selftest --target T -o DIR"
        )
    check_output_file(arguments, "result", [".json"])
    return _run_remotely(arguments, console) if arguments.host else _run(arguments, console)
