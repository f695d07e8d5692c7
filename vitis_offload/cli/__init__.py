"""The `offload` command. It imports lazily, so that it starts fast and runs on a board."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from vitis_offload.cli import process
from vitis_offload.cli.arguments import parser
from vitis_offload.cli.console import Console


def main(argv: Sequence[str] | None = None, home: str = ".") -> int:
    """`home` is the bundle that commands use when none is named."""
    process.tune()
    arguments = parser().parse_args(argv)
    arguments.home = home
    process.end_as_for_ctrl_c()
    module, function = arguments.handler.split(":")
    with Console(arguments.json) as console:

        def work() -> int | None:
            return getattr(importlib.import_module(f"{__name__}.{module}"), function)(arguments, console)

        return console.reporting(lambda: process.interruptible(work))
