import pytest
from support import offload_json, shared

from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.target import differences
from vitis_offload.errors import OffloadError

QUERY = """WARNING: Logging before InitGoogleLogging() is written to STDERR
{"DPU IP Spec":{"DPU Core Count":3},"kernels":[
 {"DPU Arch":"DPUCZDX8G_ISA1_B4096_0101000016010407","DPU Frequency (MHz)":275,"fingerprint":"0x101000016010407"},
 {"DPU Arch":"DPUCZDX8G_ISA1_B4096_0101000016010407","DPU Frequency (MHz)":275,"fingerprint":"0x101000016010407"},
 {"DPU Arch":"","cu_name":"sfm_xrt_top:sfm_xrt_top_1","fingerprint":"0x0"}]}"""


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [
        ("DPUCZDX8G-zcu104", 0x101000056010407),
        ("DPUCZDX8G-zcu102", 0x101000056010407),
        ("DPUCZDX8G-kv260@2.5", 0x101000016010407),
        ("DPUCZDX8G-ultra96", 0x101000016010404),
        ("DPUCZDX8G_ISA1_B512", 0x101000056010200),
        ("b3136@2.5", 0x101000016010406),
        ("0x101000016010201", 0x101000016010201),
        ("DPUCZDX8G_ISA1_B4096_0101000016010407", 0x101000016010407),
    ],
)
def test_names(name, fingerprint):
    assert resolve_target(name).fingerprint == fingerprint


def test_real_arch_files():
    paths = sorted(shared("boards").glob("*.json"))
    assert len(paths) == 8
    for path in paths:
        if path.name.startswith("isa0"):
            with pytest.raises(OffloadError, match="ISA0"):
                resolve_target(path)
        else:
            assert resolve_target(path).size.lower() in path.name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_vivados_form_and_xdputil_output(tmp_path, encoding):
    (tmp_path / "arch.json").write_text('{"fingerprint":0x101000056010406}\r\n', encoding)
    (tmp_path / "query.txt").write_text(QUERY, encoding)
    assert resolve_target(tmp_path / "arch.json").size == "B3136"
    board = resolve_target(tmp_path / "query.txt")
    assert (board.fingerprint, board.clock_mhz, board.cores) == (0x101000016010407, 275, 2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("0x1000020f6014407", "ISA0"),
        ("DPUCVDX8G_ISA3_C32B6", "not a Zynq"),
        ("0x603000b56011861", "not a DPUCZDX8G"),
        ("DPUCZDX8G-zcu140", "Did you mean DPUCZDX8G-zcu10"),
        ("kv260@1.4", "Unknown Vitis AI release"),
    ],
)
def test_refusals(name, message):
    with pytest.raises(OffloadError, match=message):
        resolve_target(name)


def test_differences_are_named():
    assert differences(0x101000056010407, 0x101000016010404) == [
        "architecture: B4096 against B1600",
        "argmax on save: yes against no",
    ]


def test_every_listed_target_resolves_to_its_fingerprint():
    listed = offload_json("targets")["targets"]
    assert len(listed) == 24
    assert all(hex(resolve_target(entry["name"]).fingerprint) == entry["fingerprint"] for entry in listed)
