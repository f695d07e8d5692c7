"""A file of another framework gets the command that converts it."""

import shlex
import sys

import pytest
from support import command

import vitis_offload
from vitis_offload.errors import OffloadError


@pytest.mark.parametrize(
    ("name", "tool", "given"),
    [
        ("my net.tflite", "--tflite", ["my net.tflite"]),
        ("my net.H5", "load_model", ["my net.H5"]),
        ("my net.keras", "load_model", ["my net.keras"]),
        ("my net.weights", "darknet2any", ["my net.cfg", "my net.weights"]),
        ("my net/saved_model.pb", "--saved-model", ["my net"]),
    ],
)
def test_the_command_names_the_files(tmp_path, name, tool, given):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    with pytest.raises(OffloadError, match="Convert it to ONNX") as refusal:
        vitis_offload.build(tmp_path / name, output=tmp_path / "out")
    line = str(refusal.value).splitlines()[1]
    assert tool in line and {str(tmp_path / x) for x in (*given, "my net.onnx")} <= set(shlex.split(line))


@pytest.mark.parametrize("verb", ["build", "inspect"])
def test_it_comes_before_anything_slow_is_imported(tmp_path, verb):
    (tmp_path / "net.tflite").touch()
    said = command(
        [sys.executable, "-X", "importtime", "-m", "vitis_offload", verb, "net.tflite"], 2, cwd=tmp_path
    ).stderr
    assert "tf2onnx.convert --tflite net.tflite --output net.onnx" in said
    assert not {line.rpartition("|")[2].strip() for line in said.splitlines()} & {"torch", "tvm"}
