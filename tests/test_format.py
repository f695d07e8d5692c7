"""tests/fixtures/format-1 was written by the first release, and must open in every later one. Never regenerate it.

It is a bundle less its libraries and code.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vitis_offload
from vitis_offload.bundle.contents import Bundle, float_graph
from vitis_offload.bundle.manifest import FORMAT
from vitis_offload.dpu import xir, xmodel
from vitis_offload.errors import OffloadError
from vitis_offload.graph.store import load_graph
from vitis_offload.measure.check import first_difference
from vitis_offload.pipeline.host_devices import ReferenceDevice
from vitis_offload.report import page, text
from vitis_offload.runtime.devices import SimulatorDevice

FIXTURE = Path(__file__).parent / "fixtures" / "format-1"


@pytest.mark.parametrize("device", [SimulatorDevice, ReferenceDevice])
def test_it_gives_its_golden_bytes(device):
    bundle = Bundle(FIXTURE)
    (subgraph,) = bundle.manifest.subgraphs
    assert np.ptp(bundle.golden_ports(subgraph)[1][0].astype(int)) > 0
    assert first_difference(device(bundle), subgraph, 1) == ""


def test_the_rest_of_it_opens():
    bundle = Bundle(FIXTURE)
    (program,) = xmodel.read_programs(xir.read(bundle.file("vitis_ai_0.xmodel")))
    assert program.code == bundle.program(bundle.manifest.subgraphs[0]).code
    assert len({type(layer) for layer in load_graph(bundle.file(float_graph("vitis_ai_0"))).layers}) == 13
    assert "1 subgraph" in text.details(bundle.report()) and "<svg" in page.render(bundle.report())


def test_a_later_format_is_refused_clearly(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "later")
    (folder / "manifest.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(OffloadError, match=f"format version {FORMAT + 1}"):
        Bundle(folder)


def test_a_detector_whose_cpu_part_was_cut_in_a_library_apart():
    """A bundle of format 3, with the boxes that its release gave."""
    folder = FIXTURE.with_name("format-3-split")
    found = vitis_offload.load(folder, "simulator").predict(FIXTURE.with_name("release-3b71d88") / "photo.png")
    assert len(found) > 0
    np.testing.assert_allclose(found.boxes, json.loads((folder / "boxes.json").read_text()), atol=1e-3)
