"""pack, and --host."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import IO

from vitis_offload.bundle import packing
from vitis_offload.bundle.contents import Bundle
from vitis_offload.cli.console import Console
from vitis_offload.cli.outputs import check_output_file
from vitis_offload.runtime.board import remote


def named_bundle(arguments: Namespace) -> Bundle:
    return Bundle(arguments.bundle or arguments.home)


def _sudo_password(arguments: Namespace) -> str | None:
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
    return remote.run_on(arguments.host, bundle, words, out, console.err, _sudo_password(arguments))


def pack(arguments: Namespace, console: Console) -> None:
    bundle = named_bundle(arguments)
    if bundle.notice:
        console.warn(bundle.notice)
    folder = packing.folder_name(bundle)
    output = check_output_file(arguments, "output", [".tar", ".tar.gz", ".tgz"]) or packing.default_archive(
        bundle.folder
    )
    size = packing.pack(bundle, output)
    command = packing.copy_and_run(output, folder, "bench" if bundle.manifest.kind == "model" else "selftest")
    console.result(
        {"output": str(output), "bytes": size, "folder": folder, "command": command},
        f"Wrote {output}, {size / 1e6:.1f} MB. To copy it to a board and run it:\n  {command}",
    )
