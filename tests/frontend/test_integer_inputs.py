"""An ONNX file whose input is int8 or uint8, as a converted TFLite file's is, takes photos."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from support import analyse, import_file, shared

import vitis_offload
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import sqnr

SHAPE = (1, 96, 96, 3)
KINDS = {"int8": (TensorProto.INT8, np.int8(-128)), "uint8": (TensorProto.UINT8, np.uint8(0))}


def saved(kind, folder):
    onnx.save(import_file(shared("real_cases.py"))["with_integer_input"](*KINDS[kind], SHAPE), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.mark.parametrize(("kind", "preset"), [("int8", "0to1"), ("uint8", "0to1"), ("uint8", "0to255")])
def test_photos_become_its_integers(kind, preset, photos, tmp_path):
    path = saved(kind, tmp_path)
    built = vitis_offload.build(path, calib=photos, preprocessing=preset, task="raw", output=tmp_path / "out")
    frame, session = cv2.resize(cv2.imread(str(photos / "photo1.png")), (96, 96)), vitis_offload.load(built)
    x = (frame[None, :, :, ::-1].astype(int) + int(KINDS[kind][1])).astype(kind)
    assert len(built.report["subgraphs"]) == 1 and session.preprocess(frame, "bgr").tobytes() == x.tobytes()
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    assert sqnr(expected, session.predict(frame)) > 20 and np.array_equal(session(x), session.predict(frame))


def test_a_range_that_the_integers_cannot_hold_is_refused(photos, tmp_path):
    with pytest.raises(OffloadError, match=r"int8, for values from 0 to 1.*--mean 0 --std 1\."):
        analyse(saved("int8", tmp_path), calib=photos, preprocessing={"preprocess": "imagenet"})
