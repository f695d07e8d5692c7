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
    'model.export(sys.argv[2], format="onnx")'
)


class _Way(NamedTuple):
    kind: str
    packages: str
    command: str  # of {model}, {onnx} and {stem}


_KERAS = _Way("a Keras model", _TF2ONNX, f"python -c {shlex.quote(_FROM_KERAS)} {{model}} {{onnx}}")
_SAVED = _Way("a TensorFlow SavedModel", _TF2ONNX, "python -m tf2onnx.convert --saved-model {model} --output {onnx}")
_FROM_DARKNET = (
    "import sys, torch; from pytorchyolo import models; model = models.load_model(*sys.argv[1:3]).cpu().eval(); "
    "[setattr(layer, 'forward', lambda x, size: x) for layer in model.yolo_layers]; model.training = True; "
    "size = [model.hyperparams[key] for key in ('height', 'width')]; "
    "torch.onnx.export(model, torch.zeros(1, 3, *size), sys.argv[3], dynamo=False, "
    "training=torch.onnx.TrainingMode.PRESERVE)"
).replace("'", '"')
_DARKNET = _Way(
    "a Darknet model",
    "torch onnx && pip install --no-deps pytorchyolo",
    f"python -c {shlex.quote(_FROM_DARKNET)} {{stem}}.cfg {{stem}}.weights {{onnx}}",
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
        f"  {way.command.format(**quoted)}\nThen build {quoted['onnx']}."
    )
