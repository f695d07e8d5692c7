"""One file for each result, named by its key. A file appears whole or not at all, so builds may race.

Whatever goes wrong here costs only time: a damaged entry is a miss, and a full or read-only disk keeps nothing.
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.cache.encoding import Decoder, Encoder
from vitis_offload.errors import OffloadError

DEFAULT_MEGABYTES = 2048


def size_limit() -> int:
    """In bytes. With 0, nothing is read or kept."""
    text = os.environ.get("OFFLOAD_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise OffloadError(f"OFFLOAD_CACHE_MB must be a whole number of megabytes, not {text!r}.")
    return int(text) << 20


class Store:
    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = folder, most_bytes

    def get(self, key: str) -> Any:
        """None if there is no sound entry. The archive's checksums catch damage."""
        path = self.folder / f"{key}.npz"
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                if archive.zip.testzip():
                    return None
                stored_key, count, encoded = json.loads(archive["index"].tobytes())
                value = Decoder([archive[f"arr_{index}"] for index in range(count)])(encoded)
        except Exception:  # damage can show as any error of the zip, NumPy and JSON readers
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return value if stored_key == key else None

    def put(self, key: str, value: Any) -> None:
        encoder = Encoder()
        encoded = encoder(value)
        index = np.frombuffer(json.dumps([key, len(encoder.arrays), encoded]).encode(), np.uint8)
        if sum(array.nbytes for array in (index, *encoder.arrays)) > self.most_bytes:
            return
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(".part", f"{key}.", self.folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    np.savez(file, *encoder.arrays, index=index)
                os.replace(name, self.folder / f"{key}.npz")
            finally:
                Path(name).unlink(missing_ok=True)
            self._trim()

    def _trim(self) -> None:
        """The entries that were used longest ago go first, and with them what killed builds left."""
        entries = []
        for path in (*self.folder.glob(f"{'[0-9a-f]' * 64}.npz"), *self.folder.glob(f"{'[0-9a-f]' * 64}.*.part")):
            with contextlib.suppress(FileNotFoundError):  # another build is trimming too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.most_bytes:
                path.unlink(missing_ok=True)
