"""A bundle on disk. Every file is checked against its checksum before it is used."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import cast

import numpy as np

from vitis_offload.dpu.program import Program
from vitis_offload.errors import OffloadError, malformed
from vitis_offload.runtime import manifest
from vitis_offload.runtime.manifest import SubgraphSpec
from vitis_offload.runtime.reports import Report

HOST_FOLDER = "host"  # what a board does not need
RUNTIME_FOLDER = "runtime"
GOLDEN = "golden.npz"
REPORT, REPORT_PAGE, IR = "report.json", "report.html", "host/module.txt"
FLOAT_LIBRARY, INSTRUCTION_LAYERS = "host/float.so", "host/instruction_layers.json"
_OPTIONAL = (f"{HOST_FOLDER}/", REPORT, REPORT_PAGE)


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


class Bundle:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        path = self.folder / manifest.NAME
        if not path.is_file():
            raise OffloadError(f"{self.folder} is not a bundle: it has no {manifest.NAME}. `offload build` makes one.")
        with path.open("rb") as file:
            self.manifest = manifest.parse(file.read(manifest.LARGEST_BYTES), str(path))
        self._checked: set[str] = set()

    def has(self, name: str) -> bool:
        return name in self.manifest.files and (self.folder / name).is_file()

    def file(self, name: str) -> Path:
        path = self.folder / name
        if name not in self._checked:
            if not self.has(name):
                raise OffloadError(f"{path} is missing from the bundle. Copy the whole bundle again.")
            if self.folder.resolve() not in path.resolve().parents:
                raise OffloadError(f"{path} is a link that points outside the bundle.")
            if checksum(path) != self.manifest.files[name]:
                raise OffloadError(
                    f"{path} is truncated or damaged: its checksum differs from the manifest's. Copy the bundle again."
                )
            self._checked.add(name)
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
            return cast(Report, dict(json.loads(self.file(REPORT).read_bytes())))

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
        return manifest.timing_only_notice(self.manifest.timing_only)
