"""pack, and --host."""

from __future__ import annotations

import os
import re
import shlex
import sys
import tempfile
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from vitis_offload.bundle import packing, service_files
from vitis_offload.bundle.contents import Bundle
from vitis_offload.cli.console import Console
from vitis_offload.cli.outputs import check_output_file
from vitis_offload.errors import OffloadError
from vitis_offload.runtime.board import remote


def named_bundle(arguments: Namespace) -> Bundle:
    return Bundle(arguments.bundle or arguments.home)


def sudo_password(arguments: Namespace) -> str | None:
    """The archive takes ssh's standard input, so sudo cannot ask there."""
    if not arguments.sudo:
        return None
    import getpass  # PetaLinux packages it apart from Python

    return getpass.getpass(f"Password for sudo on {arguments.host} (if any): ") if sys.stdin.isatty() else ""


def remotely(
    arguments: Namespace, console: Console, command: str, *flags: str, json_into: IO[str] | None = None
) -> int:
    """Run the same command on --host, with these of its flags."""
    words = [command, "--device", arguments.device, *["--json"] * bool(arguments.json or json_into)]
    for flag in flags:
        value = getattr(arguments, flag)
        items = value if isinstance(value, list) else [value]
        words += [f"--{flag}" if item is True else f"--{flag}={item}" for item in items if item]
    bundle, out = named_bundle(arguments), json_into or console.out
    return remote.run_on(arguments.host, bundle, words, out, console.err, sudo_password(arguments))


def application_files(bundles: Mapping[str, Bundle], own: Mapping[str, Path], work: Path) -> dict[str, Path]:
    """Beside the bundles go today's launcher and package, which open a bundle of any release. `work` holds them."""
    from vitis_offload.pipeline.writing.board_runtime import add_launcher

    add_launcher(work)
    if taken := {name.partition("/")[0] for name in (*bundles, *own)} & set(os.listdir(work)):
        raise OffloadError(f"The archive has its own {min(taken)}. Give yours another name.")
    return {**packing.joined(bundles, work), **own}


def _sorted(paths: Sequence[str]) -> tuple[dict[str, Bundle], dict[str, Path]]:
    """Bundles and files, each by its name in the archive."""
    bundles: dict[str, Bundle] = {}
    own: dict[str, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise OffloadError(f"There is no bundle or file {path}.")
        if (name := path.name if path.is_file() else path.resolve().name) in (*bundles, *own):
            raise OffloadError(f"Two of these are called {name}, and the archive holds them side by side. Rename one.")
        if path.is_file():
            own[name] = path
        else:
            bundles[name] = Bundle(path)
    if not bundles:
        raise OffloadError("Give at least one bundle to pack. `offload build` makes one.")
    return bundles, own


def _pack_application(
    bundles: dict[str, Bundle], own: dict[str, Path], output: Path | None, as_service: bool
) -> tuple[Path, int, str, str]:
    script = next((name for name in own if name.endswith(".py")), None)
    folder = re.sub(r"\.(tar|tar\.gz|tgz)$", "", output.name) if output else Path(script or "app").stem
    folder = folder.strip(".") or "app"
    output = output or packing.default_archive(Path(folder))
    if as_service and not script:
        raise OffloadError("--service starts your script at boot, and none was given: offload pack BUNDLE app.py")
    with tempfile.TemporaryDirectory() as work:
        enabling = as_service and script and service_files.add_service(Path(work), folder, script)
        size = packing.pack_files(application_files(bundles, own, Path(work)), folder, output)
    if enabling:
        return output, size, folder, packing.copy_and_install(output, service_files.PLACE, enabling)
    if script:
        return output, size, folder, packing.copy_and_run(output, folder, shlex.quote(f"./{script}"), "python3")
    return output, size, folder, packing.copy_and_run(output, folder, shlex.join(["bench", f"./{min(bundles)}"]))


def pack(arguments: Namespace, console: Console) -> None:
    bundles, own = _sorted([arguments.bundle or arguments.home, *arguments.more])
    for bundle in bundles.values():
        if bundle.notice:
            console.warn(bundle.notice)
    output = check_output_file(arguments, "output", [".tar", ".tar.gz", ".tgz"])
    if arguments.more or arguments.service:
        output, size, folder, command = _pack_application(bundles, own, output, arguments.service)
    else:
        ((folder, bundle),) = bundles.items()
        output = output or packing.default_archive(bundle.folder)
        size = packing.pack(bundle, output)
        command = packing.copy_and_run(output, folder, "bench" if bundle.manifest.kind == "model" else "selftest")
    console.result(
        {"output": str(output), "bytes": size, "folder": folder, "command": command},
        f"Wrote {output}, {size / 1e6:.1f} MB. To copy it to a board and run it:\n  {command}",
    )
