"""The devices that need the layer graphs in a bundle's host folder."""

from __future__ import annotations

from vitis_offload import ops  # noqa: F401  (defines the layer types that the stored graphs name)
from vitis_offload.bundle.contents import FLOAT_LIBRARY, Bundle, float_graph, int8_graph
from vitis_offload.bundle.manifest import SubgraphSpec
from vitis_offload.graph.store import load_graph
from vitis_offload.pipeline.handlers import handler, in_float, in_int8
from vitis_offload.runtime import vm
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.session import Session


class ReferenceDevice(Device):
    name = "reference"
    description = "the integer reference, not hardware"

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        # Read now: the bundle may be rebuilt before a thread first runs it.
        self._graphs = {s.name: load_graph(bundle.file(int8_graph(s.name))) for s in bundle.manifest.subgraphs}

    def open(self, subgraph: SubgraphSpec) -> vm.Handler:
        graph = self._graphs[subgraph.name]
        return handler(in_int8(graph), len(graph.inputs))


class FloatSession(Session):
    """The model in float, as it was before any --allow rewrite. Its subgraphs need not be the bundle's."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle, ReferenceDevice(bundle), FLOAT_LIBRARY)

    def handlers(self) -> dict[str, vm.Handler]:
        names = (f"vitis_ai_{index}" for index in range(len(self.bundle.manifest.files)))
        graphs = {
            name: load_graph(self.bundle.file(float_graph(name)))
            for name in names
            if float_graph(name) in self.bundle.manifest.files
        }
        return {name: handler(in_float(graph), len(graph.inputs)) for name, graph in graphs.items()}
