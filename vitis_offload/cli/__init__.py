"""The `offload` command. It imports lazily, so that it starts fast and runs on a board."""

from __future__ import annotations

import importlib
import signal
from collections.abc import Sequence

from vitis_offload.cli import process
from vitis_offload.cli.arguments import parser
from vitis_offload.cli.console import Console


def main(argv: Sequence[str] | None = None, home: str = ".") -> int:
    """`home` is the bundle that commands use when none is named."""
    process.tune()
    arguments = parser().parse_args(argv)
    arguments.home = home
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that unfinished files are removed
    module, function = arguments.handler.split(":")
    with Console(arguments.json) as console:
        return console.reporting(
            lambda: getattr(importlib.import_module(f"{__name__}.{module}"), function)(arguments, console)
        )
