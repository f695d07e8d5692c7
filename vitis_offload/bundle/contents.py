"""A bundle on disk. Every file is checked against its checksum before it is used."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import cast

import numpy as np

from vitis_offload.bundle import manifest
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.bundle.reports import Report
from vitis_offload.dpu.program import Program
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.files import read_bytes

HOST_FOLDER = "host"  # what a board does not need
RUNTIME_FOLDER = "runtime"
C_FOLDER = "c"  # the C API's source, which its user may edit
GOLDEN = "golden.npz"
_LARGEST_GOLDEN_BYTES, _THINNING_STEP = 1 << 20, 37  # a prime, so that no row or column is passed over
REPORT, REPORT_PAGE, IR = "report.json", "report.html", "host/module.txt"
FLOAT_LIBRARY, INSTRUCTION_LAYERS = "host/float.so", "host/instruction_layers.json"
# Up to format 2 a report's warnings had no codes, and began like this.
_UNCODED = {
    "dpu_share": "The DPU has only",
    "no_code": "The bundle has no DPU",
    "no_runtime": "The board's TVM runtime",
}
_OPTIONAL = (f"{HOST_FOLDER}/", f"{C_FOLDER}/", REPORT, REPORT_PAGE)


def thinned(output: np.ndarray) -> np.ndarray:
    """What is kept of a golden output. A large one would be a good part of all that a board has to copy."""
    return output.ravel()[::_THINNING_STEP] if output.nbytes > _LARGEST_GOLDEN_BYTES else output


def cut_library(machine: str) -> str:
    """In formats 2 and 3: `main`, cut after its last subgraph, where later ones have the function `frame`."""
    return f"cpu/heads-{machine}.so"


def float_graph(subgraph: str) -> str:
    return f"{HOST_FOLDER}/{subgraph}.float.npz"


def int8_graph(subgraph: str) -> str:
    return f"{HOST_FOLDER}/{subgraph}.int8.npz"


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Bundle:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        path = self.folder / manifest.NAME
        if not path.is_file():
            raise OffloadError(f"{self.folder} is not a bundle: it has no {manifest.NAME}. `offload build` makes one.")
        self._opened = _stamp(path)
        self.manifest = manifest.parse(read_bytes(path, manifest.LARGEST_BYTES), str(path))
        self._checked: dict[str, tuple[int, ...]] = {}  # each file's stamp when it was

    def has(self, name: str) -> bool:
        return name in self.manifest.files and (self.folder / name).is_file()

    def _problem(self, name: str) -> str | None:
        path = self.folder / name
        if not self.has(name):
            return f"{path} is missing from the bundle. Copy the whole bundle again."
        if self.folder.resolve() not in path.resolve().parents:
            return f"{path} is a link that points outside the bundle."
        if checksum(path) != self.manifest.files[name]:
            return f"{path} is truncated or damaged: its checksum differs from the manifest's. Copy the bundle again."
        return None

    def file(self, name: str) -> Path:
        """Checked again if it has changed, so that the files of two builds are never mixed."""
        path = self.folder / name
        if self._checked.get(name) != (stamp := _stamp(path)):
            if problem := self._problem(name):
                rebuilt = _stamp(self.folder / manifest.NAME) != self._opened
                raise OffloadError(
                    f"{self.folder} has changed since it was loaded. Load it again." if rebuilt else problem
                )
            self._checked[name] = stamp
        return path

    def verify(self) -> None:
        """Check all that running needs, so that nothing damaged reaches VART, which would abort."""
        if self.manifest.awaiting_compiler:
            raise OffloadError(
                f"{self.folder} is waiting for AMD's compiler. See its vai_c_xir/compile.sh, then run: "
                f"offload finish {self.folder}"
            )
        for name in self.manifest.files:
            if not name.startswith(_OPTIONAL):
                self.file(name)

    def report(self) -> Report:
        if self.manifest.kind != "model":
            raise OffloadError(f"{self.folder} is a self-test, not a model. Run: offload selftest {self.folder}")
        with malformed(str(self.folder / REPORT)):
            report = cast(Report, dict(json.loads(self.file(REPORT).read_bytes())))
            uncoded = {code: x for code, start in _UNCODED.items() for x in report["warnings"] if x.startswith(start)}
            return {"coded_warnings": uncoded, **report}

    def program(self, subgraph: SubgraphSpec) -> Program:
        return subgraph.program(self.file(subgraph.file).read_bytes(), self.manifest.target)

    def golden(self, group: str, count: int) -> list[np.ndarray]:
        """A group is "inputs" or "outputs" of the model, or the same after a subgraph's name and a dot."""
        with malformed(str(self.folder / GOLDEN)), np.load(self.file(GOLDEN)) as arrays:
            return [arrays[f"{group}.{index}"] for index in range(count)]

    def golden_ports(self, subgraph: SubgraphSpec) -> tuple[list[np.ndarray], list[np.ndarray]]:
        name = subgraph.name
        return self.golden(f"{name}.inputs", len(subgraph.inputs)), self.golden(
            f"{name}.outputs", len(subgraph.outputs)
        )

    @property
    def notice(self) -> str:
        """What every command says of a bundle whose answers cannot be relied on; mostly nothing."""
        losses = self.manifest.accepted_losses
        accepted = f"This bundle was built with --accept-loss. {' '.join(losses)}" if losses else ""
        return manifest.timing_only_notice(self.manifest.timing_only) or accepted
