"""Files of other frameworks get the command that converts them. This imports nothing slow, so that it comes at once."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from vitis_offload.errors import OffloadError

_TF2ONNX = "tensorflow tf2onnx"
_FROM_KERAS = (
    "import keras, sys; model = keras.saving.load_model(sys.argv[1], compile=False); "
    'model(model.inputs); model.export(sys.argv[2], format="onnx")'
)


class _Way(NamedTuple):
    kind: str
    packages: str
    command: str  # of {model}, {onnx} and {stem}
    flags: str = ""


_KERAS = _Way("a Keras model", _TF2ONNX, f"python -c {shlex.quote(_FROM_KERAS)} {{model}} {{onnx}}")
_SAVED = _Way("a TensorFlow SavedModel", _TF2ONNX, "python -m tf2onnx.convert --saved-model {model} --output {onnx}")
_FROM_DARKNET = (
    "import sys; from darknet2any.tool.darknet2onnx import transform_to_onnx; "
    "transform_to_onnx(*sys.argv[1:3], 1, sys.argv[3], False, 18)"
)
_DARKNET = _Way(
    "a Darknet model",
    "darknet2any onnxruntime",
    f"python -c {shlex.quote(_FROM_DARKNET)} {{stem}}.cfg {{stem}}.weights {{onnx}}",
    " with --head decoded --preprocess 0to1. For YOLOv3, first add scale_x_y=1 to each [yolo] in the .cfg",
)
_BY_SUFFIX = {
    **dict.fromkeys((".h5", ".hdf5", ".keras"), _KERAS),
    **dict.fromkeys((".weights", ".cfg"), _DARKNET),
    ".tflite": _Way("a TFLite model", _TF2ONNX, "python -m tf2onnx.convert --tflite {model} --output {onnx}"),
    ".pb": _Way(
        "a frozen TensorFlow graph",
        _TF2ONNX,
        "python -m tf2onnx.convert --graphdef {model} --inputs INPUT:0 --outputs OUTPUT:0 --output {onnx}",
    ),
}


def refuse(model: Any) -> None:
    """Passes anything but such a file."""
    if not isinstance(model, (str, os.PathLike)):
        return
    path = Path(model).parent if Path(model).name == "saved_model.pb" else Path(model)
    way = _SAVED if os.path.isfile(path / "saved_model.pb") else _BY_SUFFIX.get(path.suffix.lower())
    if not way or (":" in str(path) and not os.path.exists(path)):  # such as a name on a hub
        return
    if not path.exists():
        raise OffloadError(f"There is no file {path}.")
    stem = path.resolve() if path.is_dir() else path.with_suffix("")
    names = {"model": str(path), "onnx": f"{stem}.onnx", "stem": str(stem)}
    quoted = {key: shlex.quote(os.path.join(".", x) if x.startswith("-") else x) for key, x in names.items()}
    raise OffloadError(
        f"{path} is {way.kind}. Convert it to ONNX, in a Python that has had `pip install {way.packages}`:\n"
        f"  {way.command.format(**quoted)}\nThen build {quoted['onnx']}{way.flags}."
    )
