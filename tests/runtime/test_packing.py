"""One file to copy."""

import os
import sys
import tarfile
from pathlib import Path

import pytest
from interface import printed
from support import STAND_IN, Net, build_on_noise, command
from torch import nn

import vitis_offload
from vitis_offload.bundle import packing
from vitis_offload.bundle.contents import GOLDEN, INSTRUCTION_LAYERS, Bundle
from vitis_offload.errors import OffloadError
from vitis_offload.measure.check import check
from vitis_offload.runtime.devices import SimulatorDevice


@pytest.mark.parametrize("name", ["a b.tar", "a.tar.gz"])
def test_the_printed_command_unpacks_a_bundle_that_runs(segmenter, copy, tmp_path, name):
    folder, home = copy(segmenter, "it's mine"), tmp_path / "home"
    (folder / "notes.txt").write_text("not the bundle's")
    result = printed("pack", folder, "-o", tmp_path / name)
    with tarfile.open(tmp_path / name) as archive:
        members = {Path(member).relative_to(folder.name).as_posix() for member in archive.getnames()}
    assert {member for member in members if member.startswith(("host/", "notes"))} == {INSTRUCTION_LAYERS}
    assert result["bytes"] == (tmp_path / name).stat().st_size

    home.mkdir()
    ssh = f'ssh() {{ cd {home} && sh -c "$2"; }}; '
    env = {"PYTHONPATH": str(STAND_IN), "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    assert "Check passed" in command(["sh", "-c", ssh + result["command"].replace("bench", "check")], env=env).stdout


def test_nothing_damaged_is_packed_and_nothing_is_lost(segmenter, copy, tmp_path):
    folder = copy(segmenter)
    (tmp_path / "old.tar").write_text("old")
    (folder / "vitis_ai_0.xmodel").write_bytes(b"")
    with pytest.raises(OffloadError, match="truncated or damaged"):
        packing.pack(Bundle(folder), tmp_path / "old.tar")
    assert (tmp_path / "old.tar").read_text() == "old"


def test_a_bundle_without_the_boards_runtime_is_refused(tmp_path):
    with pytest.raises(OffloadError, match="offload finish"):
        packing.pack(Bundle(Path(__file__).parents[1] / "fixtures/release-0.1.0/classifier"), tmp_path / "a.tar")


def test_a_large_output_is_kept_thinly_and_still_checked(tmp_path, monkeypatch):
    model = Net(lambda conv, x: nn.functional.interpolate(conv(x), (600, 600), mode="bilinear"), nn.Conv2d(3, 2, 3))
    bundle = Bundle(build_on_noise(model, [(1, 3, 12, 12)], tmp_path / "out", 4, effort="fast"))
    assert bundle.file(GOLDEN).stat().st_size < 100_000 and check(SimulatorDevice(bundle), 1)["subgraphs"]
    stored = bundle.golden
    monkeypatch.setattr(
        bundle, "golden", lambda group, n: [y * 2 if group == "outputs" else y for y in stored(group, n)]
    )
    with pytest.raises(OffloadError, match="Wrong answer from the CPU part: output"):
        check(SimulatorDevice(bundle), 1)


@pytest.mark.slow
def test_deeplab_packs_into_under_80_megabytes(tmp_path):
    built = vitis_offload.build("deeplabv3", weights="random", output=tmp_path / "out")
    assert len(built.report["subgraphs"]) == 1 and packing.pack(Bundle(built), tmp_path / "out.tar") < 80e6
