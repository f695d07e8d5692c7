"""What a video file's header says of its length, where OpenCV's count of frames misleads."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import IO

_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def _enter(file: IO[bytes], wanted: bytes) -> bool:
    """Moves to the content of the next MP4 box of that name."""
    while len(head := file.read(8)) == 8:
        size, name = struct.unpack(">I4s", head)
        content = int.from_bytes(file.read(8), "big") - 16 if size == 1 else size - 8
        if name == wanted or not 0 <= content < 1 << 48:
            return name == wanted
        file.seek(content, 1)
    return False


def played_seconds(path: Path) -> float | None:
    """Of an MP4 or MOV. One that was trimmed without re-encoding still counts the frames that it hides."""
    with path.open("rb") as file:
        if file.read(8)[4:] != b"ftyp" or file.seek(0) or not (_enter(file, b"moov") and _enter(file, b"mvhd")):
            return None
        header = file.read(32).ljust(32, b"\0")
    ticks_a_second, ticks = struct.unpack_from(">20xIQ" if header[0] else ">12xII", header)
    return ticks / ticks_a_second if ticks and ticks_a_second else None


def is_whole_matroska(path: Path) -> bool:
    """An MKV or WebM counts no frames, and its duration may be its sound's. It does give its size."""
    with path.open("rb") as file:
        head = file.read(128)
    start = head.find(_SEGMENT) + len(_SEGMENT)
    if not head.startswith(_MATROSKA) or not len(_SEGMENT) < start < len(head):
        return False
    length = 9 - head[start].bit_length()  # of the size, whose first set bit only marks that length
    size = int.from_bytes(head[start : start + length], "big") % (1 << 7 * length)
    return start + length + size <= path.stat().st_size
