"""A stand-in for XIR's Python module, with only the calls that the runtime makes.

A board has no protobuf, so it learns about an xmodel from the manifest beside it.
"""

from __future__ import annotations

from pathlib import Path

from vitis_offload.dpu.program import Program
from vitis_offload.runtime.bundle import Bundle


class Subgraph:
    def __init__(self, device: str, program: Program | None = None, children: tuple[Subgraph, ...] = ()) -> None:
        self.device, self.program, self.children = device, program, children

    def has_attr(self, name: str) -> bool:
        return name == "device" and bool(self.device)

    def get_attr(self, name: str) -> str:
        return {"device": self.device}[name]

    def toposort_child_subgraph(self) -> list[Subgraph]:
        return list(self.children)


class Graph:
    def __init__(self, root: Subgraph) -> None:
        self.root = root

    @staticmethod
    def deserialize(path: str) -> Graph:
        bundle = Bundle(Path(path).parent)
        (spec,) = (spec for spec in bundle.manifest.subgraphs if spec.file == Path(path).name)
        return Graph(Subgraph("", children=(Subgraph("USER"), Subgraph("DPU", bundle.program(spec)), Subgraph("CPU"))))

    def get_root_subgraph(self) -> Subgraph:
        return self.root
