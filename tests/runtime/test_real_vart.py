"""Our xmodels in Debian's builds of AMD's own XIR and VART 2.5."""

import shlex
import sys
from pathlib import Path

import pytest
from random_layers import random_graph
from support import ZCU104, command, need, program

from vitis_offload.bundle.contents import Bundle
from vitis_offload.dpu import xir
from vitis_offload.ops.feature_cases import cases, graph_of
from vitis_offload.xmodels.attach import standalone_xmodel

SOURCES = Path(__file__).parents[1] / "vart_plugin"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    need(Path("/usr/include/vart/runner.hpp").exists(), "Debian's libvart-dev")
    need(Path("/usr/include/UniLog").exists(), "Debian's libunilog-dev")
    folder = tmp_path_factory.mktemp("vart")
    compiler, libraries = [program("g++", "g++"), "-std=c++17"], ["-lvart-runner", "-lxir", "-lglog", "-lunilog"]
    command([*compiler, "-shared", "-fPIC", SOURCES / "plugin.cpp", "-o", folder / "libvart-dpu-runner.so", *libraries])
    command([*compiler, SOURCES / "drive.cpp", "-o", folder / "drive", *libraries])
    return folder


@pytest.mark.parametrize("seed", range(40))
def test_xir_opens_every_kind_of_layer_without_a_warning(seed, tools, tmp_path):
    graph = random_graph(seed)
    data, _ = standalone_xmodel("random", graph, ZCU104, "safe", lambda _: None)
    (tmp_path / "a.xmodel").write_bytes(data)
    tool = program("xir", "libxir-utils")
    listed = command([tool, "subgraph", tmp_path / "a.xmodel"])
    assert "device=DPU,fingerprint=0x101000056010407" in listed.stdout and not listed.stderr
    inferred = set(command([tools / "drive", tmp_path / "a.xmodel", "list"]).stdout.splitlines())
    tensors = [op.tensor for op in xir.parse(data).ops.values() if op.type != "fix2float"]
    assert inferred == {" ".join(map(str, (t.name, t.attrs["fix_point"], *t.shape))) for t in tensors}


def test_xir_opens_every_feature(tmp_path):
    for name, _, schedule, last in cases(ZCU104):
        (tmp_path / name).write_bytes(
            standalone_xmodel(name, graph_of(name, last), ZCU104, schedule, lambda _: None)[0]
        )
        assert not command([program("xir", "libxir-utils"), "subgraph", tmp_path / name]).stderr, name


def test_vart_drives_our_xmodels_through_a_plug_in(three_subgraphs, tools, tmp_path):
    env = {"LD_LIBRARY_PATH": str(tools), "DPU_COMMAND": shlex.join([sys.executable, str(SOURCES / "dpu.py")])}
    bundle = Bundle(three_subgraphs)
    for subgraph in bundle.manifest.subgraphs:
        inputs, outputs = bundle.golden_ports(subgraph)
        for port, value in zip(subgraph.inputs, inputs):
            value.tofile(tmp_path / port.name)
        said = command([tools / "drive", bundle.file(subgraph.file)], env=env, cwd=tmp_path).stdout.splitlines()
        kinds = ("CONST", "WORKSPACE", "INTERFACE", "INTERFACE")
        regions = {f"REG_{region} {kinds[region]} {size}" for region, size in subgraph.regions.items()}
        assert set(said) == regions | {
            " ".join(map(str, (p.name, p.fix, *p.shape))) for p in subgraph.inputs + subgraph.outputs
        }
        assert [(tmp_path / port.name).read_bytes() for port in subgraph.outputs] == [
            value.tobytes() for value in outputs
        ]
