"""Checks a file that a flag names for writing, before any work is done."""

from __future__ import annotations

import contextlib
import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vitis_offload.bundle import manifest
from vitis_offload.bundle.contents import Bundle
from vitis_offload.errors import OffloadError


def _named_files(arguments: Namespace, own: str) -> Iterator[Path]:
    """Every path on the command line but the flag `own`'s, and all that a bundle among them holds."""
    for name, value in vars(arguments).items():
        for item in value if isinstance(value, list) else [value]:
            if name != own and isinstance(item, (str, Path)):
                yield Path(item)
                with contextlib.suppress(OffloadError, OSError, ValueError):
                    yield from (Path(item, file) for file in (manifest.NAME, *Bundle(item).manifest.files))


def check_output_file(
    arguments: Namespace, flag: str, suffixes: Sequence[str], inputs: Iterable[Path] = ()
) -> Path | None:
    """The flag's file, which must be none of the inputs, and have one of the suffixes. A new file may have none."""
    if not (value := getattr(arguments, flag)):
        return None
    path, spelling = Path(value), "-o" if flag == "output" else f"--{flag.replace('_', '-')}"
    if path.exists() and not path.is_file():  # /dev/stdout, or a folder, which writing refuses
        return path
    if path.exists() and any(os.path.exists(x) and path.samefile(x) for x in (*_named_files(arguments, flag), *inputs)):
        raise OffloadError(f"{path} is also an input. Give {spelling} another name, so that it is not lost.")
    if not path.name.lower().endswith(tuple(suffixes)) and (path.suffix or path.exists()):
        raise OffloadError(f"{spelling} writes {' or '.join(suffixes)}, and {path} is another kind of file.")
    return path
