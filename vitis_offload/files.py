"""Writes single files whole or not at all."""

from __future__ import annotations

import os
from pathlib import Path

from vitis_offload.errors import OffloadError


def write_file(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        if path.exists() and not path.is_file():  # /dev/stdout, or a folder, which gives the right error
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OffloadError(f"Could not write {path}: {error.strerror}.") from error
