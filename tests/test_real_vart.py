"""Our xmodels in Debian's builds of AMD's own XIR and VART 2.5."""

import shlex
import sys
from pathlib import Path

import pytest
from random_layers import random_graph
from support import ZCU104, command, need, program

from vitis_offload.runtime.bundle import Bundle
from vitis_offload.xmodels.attach import standalone_xmodel

SOURCES = Path(__file__).parent / "vart"


@pytest.mark.parametrize("seed", range(40))
def test_xir_opens_every_kind_of_layer_and_infers_our_shapes(seed, tmp_path):
    graph = random_graph(seed)
    data, _ = standalone_xmodel("random", graph, ZCU104, "safe", lambda _: None)
    (tmp_path / "a.xmodel").write_bytes(data)
    listing = command([program("xir", "libxir-utils"), "subgraph", tmp_path / "a.xmodel"]).stdout
    assert "device=DPU" in listing and "0x101000056010407" in listing
    for layer in graph.outputs:
        assert f"{layer.name}:(1,{','.join(map(str, layer.shape))})" in listing


def test_vart_drives_our_xmodels_through_a_plug_in(three_subgraphs, tmp_path):
    need(Path("/usr/include/vart/runner.hpp").exists(), "Debian's libvart-dev")
    compiler, libraries = [program("g++", "g++"), "-std=c++17"], ["-lvart-runner", "-lxir", "-lglog"]
    command(
        [*compiler, "-shared", "-fPIC", SOURCES / "plugin.cpp", "-o", tmp_path / "libvart-dpu-runner.so", *libraries]
    )
    command([*compiler, SOURCES / "drive.cpp", "-o", tmp_path / "drive", *libraries])
    env = {"LD_LIBRARY_PATH": str(tmp_path), "DPU_COMMAND": shlex.join([sys.executable, str(SOURCES / "dpu.py")])}
    bundle = Bundle(three_subgraphs)
    for subgraph in bundle.manifest.subgraphs:
        inputs, outputs = bundle.golden_ports(subgraph)
        for port, value in zip(subgraph.inputs, inputs):
            value.tofile(tmp_path / port.name)
        said = command([tmp_path / "drive", bundle.file(subgraph.file)], env=env, cwd=tmp_path).stdout.splitlines()
        kinds = ("CONST", "WORKSPACE", "INTERFACE", "INTERFACE")
        regions = {f"REG_{region} {kinds[region]} {size}" for region, size in subgraph.regions.items()}
        assert set(said) == regions | {
            " ".join(map(str, (p.name, p.fix, *p.shape))) for p in subgraph.inputs + subgraph.outputs
        }
        assert [(tmp_path / port.name).read_bytes() for port in subgraph.outputs] == [
            value.tobytes() for value in outputs
        ]
