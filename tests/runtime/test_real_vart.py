"""Our xmodels in Debian's builds of AMD's own XIR and VART 2.5."""

import json
import sys

import pytest
from boards import Board
from random_layers import random_graph
from support import ZCU104, command, program

from vitis_offload.bundle.contents import Bundle
from vitis_offload.dpu import xir
from vitis_offload.ops.feature_cases import cases, graph_of
from vitis_offload.xmodels.attach import standalone_xmodel

INFERRED = """
import json, sys, xir
graphs = [xir.Graph.deserialize(path) for path in sys.argv[1:]]
tensors = [[op.get_output_tensor() for op in graph.get_ops() if op.get_type() != "fix2float"] for graph in graphs]
print(json.dumps([{t.name: [t.get_attr("fix_point"), *t.dims] for t in group} for group in tensors]))
"""
# As AMD's examples do it. Tensors are read from and written to files of their names.
ORDINARY = """
import sys, numpy, vart, xir
graph = xir.Graph.deserialize(sys.argv[1])
(subgraph,) = [x for x in graph.get_root_subgraph().toposort_child_subgraph() if x.get_attr("device") == "DPU"]
runner = vart.Runner.create_runner(subgraph, "run")
inputs = [numpy.fromfile(t.name, "int8").reshape(t.dims) for t in runner.get_input_tensors()]
outputs = {t.name: numpy.zeros(t.dims, "int8") for t in runner.get_output_tensors()}
runner.wait(runner.execute_async(inputs, list(outputs.values())))
for name, value in outputs.items():
    value.tofile(name)
for t in runner.get_input_tensors() + runner.get_output_tensors():
    print(t.name, t.get_attr("fix_point"), *t.dims)
"""
UNSYNCED = """
import ctypes as c
xrt, seen, size = c.CDLL(None), c.create_string_buffer(4), c.c_size_t(4)
xrt.xclMapBO.restype = c.c_void_p
xrt.xclLoadXclBin(None, None)
buffer = xrt.xclAllocBO(None, size, 0, 0)
c.memmove(xrt.xclMapBO(None, buffer, True), b"mine", 4)
for _ in range(2):
    xrt.xclUnmgdPread(None, 0, seen, size, c.c_uint64(buffer * 4096))
    print(seen.raw == b"mine")
    xrt.xclSyncBO(None, buffer, 0, size, c.c_size_t(0))
"""


@pytest.fixture
def board(tmp_path):
    with Board(tmp_path / "board") as board:
        yield board


def test_xir_opens_every_kind_of_layer_without_a_warning(board, tmp_path):
    files, expected = [tmp_path / f"{seed}.xmodel" for seed in range(40)], []
    for seed, file in enumerate(files):
        file.write_bytes(standalone_xmodel("random", random_graph(seed), ZCU104, "safe", lambda _: None)[0])
        listed = command([program("xir", "libxir-utils"), "subgraph", file])
        assert "device=DPU,fingerprint=0x101000056010407" in listed.stdout and not listed.stderr, seed
        tensors = [op.tensor for op in xir.read(file).ops.values() if op.type != "fix2float"]
        expected.append({t.name: [t.attrs["fix_point"], *t.shape] for t in tensors})
    assert json.loads(command([sys.executable, "-c", INFERRED, *files], env=board.env).stdout) == expected


def test_xir_opens_every_feature(tmp_path):
    for name, _, schedule, last in cases(ZCU104):
        (tmp_path / name).write_bytes(
            standalone_xmodel(name, graph_of(name, last), ZCU104, schedule, lambda _: None)[0]
        )
        assert not command([program("xir", "libxir-utils"), "subgraph", tmp_path / name]).stderr, name


def test_an_ordinary_vart_program_runs_our_xmodels(board, three_subgraphs, tmp_path):
    bundle = Bundle(three_subgraphs)
    for subgraph in bundle.manifest.subgraphs:
        inputs, outputs = bundle.golden_ports(subgraph)
        for port, value in zip(subgraph.inputs, inputs):
            value.tofile(tmp_path / port.name)
        said = command([sys.executable, "-c", ORDINARY, bundle.file(subgraph.file)], env=board.env, cwd=tmp_path).stdout
        ports = subgraph.inputs + subgraph.outputs
        assert set(said.splitlines()) == {" ".join(map(str, (p.name, p.fix, *p.shape))) for p in ports}
        assert [(tmp_path / port.name).read_bytes() for port in subgraph.outputs] == [
            value.tobytes() for value in outputs
        ]


def test_the_played_cache_is_never_coherent(board):
    assert command([sys.executable, "-c", UNSYNCED], env=board.env).stdout.split() == ["False", "True"]
