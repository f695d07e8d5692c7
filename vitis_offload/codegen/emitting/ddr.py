"""Addresses in DDR: constants packed once, and workspace reused as soon as its last reader has run."""

from __future__ import annotations

import bisect
import hashlib

import numpy as np

from vitis_offload.codegen.planning.plan import Task
from vitis_offload.dpu.isa import MAX_REGION_BYTES
from vitis_offload.errors import OffloadError
from vitis_offload.graph.views import CONSTANTS, WORKSPACE, Storage

# Every region begins and ends with this much, for augmented loads that start before their first pixel.
ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Constants:
    """The constant region. A piece of an array that is already in it costs nothing more."""

    def __init__(self) -> None:
        self.data = bytearray(ALIGNMENT)
        self._by_content: dict[bytes, int] = {}
        self._pointers: list[int] = []
        self._arrays: dict[int, tuple[np.ndarray, int]] = {}  # kept alive, so that their pointers stay theirs

    def address(self, array: np.ndarray) -> int:
        array = np.ascontiguousarray(array)
        pointer = array.ctypes.data
        index = bisect.bisect_right(self._pointers, pointer) - 1
        if index >= 0:
            start = self._pointers[index]
            whole, address = self._arrays[start]
            if pointer + array.nbytes <= start + whole.nbytes:
                return address + pointer - start
        content = hashlib.sha256(array.data).digest()
        if content not in self._by_content:
            self._by_content[content] = len(self.data)
            self.data += array.tobytes().ljust(aligned(array.nbytes), b"\0")
        if pointer not in self._arrays:
            bisect.insort(self._pointers, pointer)
        self._arrays[pointer] = (array, self._by_content[content])
        return self._by_content[content]


def check_region(name: str, size: int) -> None:
    if size > MAX_REGION_BYTES:
        raise OffloadError(
            f"One DPU subgraph needs {size / 2**20:.0f} MiB of {name}, "
            f"and a DPU addresses {MAX_REGION_BYTES >> 20} MiB. "
            "Use a smaller input or model, or cut it in two with --keep-on-cpu."
        )


def assign_addresses(plan: list[Task], ports: list[Storage], constants: Constants) -> dict[int, int]:
    """Give every storage its address, and return the sizes of the regions that are not constant."""
    sizes = {WORKSPACE: ALIGNMENT}
    for storage in ports:
        storage.address = sizes.get(storage.region, ALIGNMENT)
        sizes[storage.region] = storage.address + aligned(storage.size)
    lifetimes: dict[Storage, list[int]] = {}
    for time, task in enumerate(plan):
        for part in task.parts:
            for kernels in part.instances:
                for storage in (kernels[position].output.storage for position in sorted(part.stored)):
                    lifetimes.setdefault(storage, [time, time])[1] = time
                for storage in (view.storage for kernel in kernels for view in kernel.reads):
                    if storage.region == CONSTANTS:
                        storage.address = constants.address(np.frombuffer(storage.data or b"", np.int8))
                    elif storage in lifetimes:
                        lifetimes[storage][1] = time
    placed: list[Storage] = []
    for storage in sorted((s for s in lifetimes if s.region == WORKSPACE), key=lambda storage: -storage.size):
        (first, last), storage.address = lifetimes[storage], ALIGNMENT
        for other in sorted(placed, key=lambda other: other.address):
            together = lifetimes[other][0] <= last and first <= lifetimes[other][1]
            if together and other.address < storage.address + storage.size:
                storage.address = max(storage.address, other.address + aligned(other.size))
        placed.append(storage)
        sizes[WORKSPACE] = max(sizes[WORKSPACE], storage.address + aligned(storage.size))
    return {region: size + ALIGNMENT for region, size in sizes.items()}
