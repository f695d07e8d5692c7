"""On a host, the C example builds with no VART, and gives the bundle's real answers."""

import os
import sys

import cv2
import numpy as np
import pytest
from c_programs import random_frame, rows, variant
from detectors import built
from support import command, program

import vitis_offload

pytestmark = pytest.mark.slow


def test_the_example_prints_pythons_boxes_without_vart(tmp_path):
    bundle, frame, cmake = built("attending"), random_frame(108, 192), program("cmake", "cmake")
    for header in ("vart/runner.hpp", "xir/graph/graph.hpp"):
        (tmp_path / header).parent.mkdir(parents=True)
        (tmp_path / header).write_text("#error this host has no VART")
    settings = ["-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_CXX_FLAGS=-Werror -I{tmp_path}"]
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    command([cmake, "-S", bundle.path / "c", "-B", tmp_path, *settings], env=path)
    command([cmake, "--build", tmp_path])
    assert "vart" not in command(["ldd", "example"], cwd=tmp_path).stdout.replace(str(tmp_path), "")

    cv2.imwrite(str(tmp_path / "photo.ppm"), frame)
    words, expected = [tmp_path / "example", ".", tmp_path / "photo.ppm"], vitis_offload.load(bundle).predict(frame)
    for folder, device in ((bundle.path, "reference"), (variant(bundle, tmp_path / "product"), "simulator")):
        result = command(words, cwd=folder)
        assert f"{device}, not hardware" in result.stderr and len(expected) > 0
        np.testing.assert_allclose(rows(result.stdout, "box", 6)[:, 2:], expected.boxes, atol=0.02)

    (tmp_path / "proc/device-tree").mkdir(parents=True)
    (tmp_path / "proc/device-tree/compatible").write_text("xlnx,zynqmp")
    assert "this is a board" in command(words, 2, {"OFFLOAD_SYSTEM_ROOT": str(tmp_path)}, cwd=bundle.path).stderr
