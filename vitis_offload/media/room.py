"""Room on a disk for a file that a library writes, and whose failures it does not tell."""

from __future__ import annotations

import ctypes
import errno
import os
from pathlib import Path

_RLIMIT_FSIZE, _KEEP_SIZE = 1, 1
_libc = ctypes.CDLL(None, use_errno=True)  # PetaLinux packages the `resource` module apart from Python


def reserve(path: Path, size: int) -> None:
    """Raises an OSError unless the file can grow to that size. Most file systems then keep the room for it alone."""
    limits = (ctypes.c_ulong * 2)()
    _libc.getrlimit(_RLIMIT_FSIZE, limits)
    if size > limits[0]:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    with path.open("r+b", buffering=0) as file:
        start = file.seek(0, os.SEEK_END)
        if not _libc.fallocate(file.fileno(), _KEEP_SIZE, ctypes.c_int64(start), ctypes.c_int64(max(1, size - start))):
            return
        number, disk = ctypes.get_errno(), os.statvfs(path)
    if number not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # it cannot reserve, but it can tell what is free
        if not disk.f_blocks or disk.f_bavail * disk.f_frsize >= size - start:
            return
        number = errno.ENOSPC
    raise OSError(number, os.strerror(number))
