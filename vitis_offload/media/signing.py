"""Marks the pictures that we write, so that a later run can tell them from anybody else's, and from edited ones."""

from __future__ import annotations

import hashlib
import struct
import zlib
from pathlib import Path

_PNG, _JPEG = b"\x89PNG", b"\xff\xd8"
_PNG_HEADER_BYTES, _LARGEST_BYTES = 33, 1 << 30


def _comment(picture: bytes) -> tuple[int, bytes]:
    """Where it goes, and the format's own kind of comment, with a digest of the rest of the file."""
    text = b"vitis-offload " + hashlib.sha256(picture).hexdigest()[:16].encode()
    if picture.startswith(_PNG):
        chunk = b"tEXtSoftware\0" + text
        return _PNG_HEADER_BYTES, struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    if picture.startswith(_JPEG):  # after the first segment, which readers know the format by
        return 4 + int.from_bytes(picture[4:6], "big"), b"\xff\xfe" + struct.pack(">H", len(text) + 2) + text
    return 0, b""


def signed(picture: bytes) -> bytes:
    at, comment = _comment(picture)
    return picture[:at] + comment + picture[at:]


def is_ours(path: Path) -> bool:
    try:
        data = path.read_bytes() if path.is_file() and path.stat().st_size < _LARGEST_BYTES else b""
    except OSError:
        return False
    at, comment = _comment(data)
    return bool(comment) and not path.is_symlink() and signed(data[:at] + data[at + len(comment) :]) == data
