"""Reads text files, and writes single files whole or not at all."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from vitis_offload.errors import OffloadError


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("OFFLOAD_CACHE") or Path(base, "vitis-offload"))


def read_bytes(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise OffloadError(f"Cannot read {path}: {error.strerror}.") from None


def decoded(data: bytes, source: str, errors: str = "strict") -> str:
    """Any of Unicode's encodings, as editors and spreadsheets write them."""
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise OffloadError(f"Line {line} of {source} is not UTF-8 text. Save the file as UTF-8.") from None


def read_text(path: Path) -> str:
    return decoded(read_bytes(path), str(path))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, with the same suffix, which takes the place of `path` if all goes well."""
    temporary = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    try:
        if path.exists() and not path.is_file():  # /dev/stdout, or a folder, which gives the right error
            yield path
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OffloadError(f"Could not write {path}: {error.strerror}.") from error


def write_file(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write_bytes(data)


def unclaimed(path: Path, is_free: Callable[[Path], bool] = lambda path: not os.path.lexists(path)) -> Path:
    """A name of our own choosing: this one or, if somebody's file has it, the first with a number that is free."""
    numbered = (path.with_name(f"{path.stem}{count}{path.suffix}") for count in itertools.count(2))
    return next(filter(is_free, itertools.chain([path], numbered)))
