"""A stand-in for XIR's Python module, with only the calls that the runtime makes.

A board has no protobuf, so it learns about an xmodel from the manifest beside it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from vitis_offload.bundle.contents import Bundle
from vitis_offload.dpu.program import Program


@lru_cache
def _bundle(folder: Path, _written: int) -> Bundle:
    return Bundle(folder)


def program_in(xmodel: Path) -> Program:
    bundle = _bundle(xmodel.parent, (xmodel.parent / "manifest.json").stat().st_ctime_ns)
    (spec,) = (spec for spec in bundle.manifest.subgraphs if spec.file == xmodel.name)
    return bundle.program(spec)


class Subgraph:
    def __init__(self, device: str, xmodel: Path | None = None, children: tuple[Subgraph, ...] = ()) -> None:
        self.device, self.children = device, children
        self.program = xmodel and program_in(xmodel)

    def has_attr(self, name: str) -> bool:
        return name == "device" and bool(self.device)

    def get_attr(self, name: str) -> str | bytes:
        return self.program.code if name == "mc_code" else self.device

    def set_attr(self, name: str, value: np.ndarray) -> None:
        assert name == "mc_code"
        self.program = replace(self.program, code=bytes(value))

    def toposort_child_subgraph(self) -> list[Subgraph]:
        return list(self.children)


class Graph:
    def __init__(self, root: Subgraph) -> None:
        self.root = root

    @staticmethod
    def deserialize(path: str) -> Graph:
        return Graph(Subgraph("", children=(Subgraph("USER"), Subgraph("DPU", Path(path)), Subgraph("CPU"))))

    def get_root_subgraph(self) -> Subgraph:
        return self.root
