"""A model's file runs no code unless the user says so. Each file here would only make a folder of the test's."""

import io
import json
import os
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from ultralytics_zoo import yolo

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.loading import Declared, load_model

TRUSTED = Declared(trust_code=True)


class Marking:
    def __init__(self, mark):
        self.mark = str(mark)

    def __reduce__(self):
        return os.mkdir, (self.mark,)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.gain = nn.Sequential(nn.Conv2d(3, 4, 3)), torch.full((1,), 2.0)

    def forward(self, x):
        with torch.no_grad():
            y = self.conv(x) * self.gain
        return {"a b": torch.einsum("nchw->nc", y).view(x.shape[0] * 2, -1)}


def pickled(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def parts():
    sizes = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(Net(), (torch.ones(2, 3, 8, 8),), dynamic_shapes=sizes), file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def archived(path, parts):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(f"net/{name}", data)
    return path


def changes(parts, mark):
    """Each is a way in which torch.export.load, or running what it returns, acts on a file's word."""
    code, text = f"__import__('os').mkdir('{mark}')", parts["models/model.json"].decode()

    def edited(old, new):
        assert old in text
        return {"models/model.json": text.replace(old, new)}

    def payload(kind, name):
        config = json.loads(parts[file := f"data/{kind}/model_{kind}_config.json"])
        next(iter(config["config"].values())).update(use_pickle=True, path_name=name)
        return {file: json.dumps(config), f"data/{kind}/{name}": pickled(Marking(mark))}

    return {
        "inputs": {"data/sample_inputs/model.pt": pickled(((torch.ones(2, 3, 8, 8),), {"x": Marking(mark)}))},
        "weight": payload("weights", "weight_0"),
        "constant": payload("constants", "tensor_0"),
        "object": payload("constants", "opaque_obj_0"),
        "old weights": {"data/weights/model.pt": pickled(Marking(mark))},
        "size": edited('"expr_str": "Symbol(', f'"expr_str": "{code} or Symbol('),
        "size in a string": edited("Integer(2)", f'Mul(\\"{code} or 2\\")'),
        "operator": edited("_operator.mul", "torch.os.mkdir"),
        "file operator": edited("aten.einsum.", "aten.from_file."),
        "container": edited("builtins.dict", "collections.defaultdict"),
        "name": edited('"conv.0.bias"', f'"conv.0\\"+str({code})+\\".bias"'),
        "argument": edited('"forward_arg_names": ["x"]', f'"forward_arg_names": ["x={code}"]'),
        "guard": edited('"guards_code": []', f'"guards_code": ["not {code}"]'),
        "library": {"data/aotinductor/model/model.so": b"never loaded"},
    }


def test_a_program_runs_no_code(parts, tmp_path):
    mark = tmp_path / "mark"
    wanted = load_model(archived(tmp_path / "net.pt2", parts), declared=TRUSTED).example_outputs
    for way, change in {"none": {}, **changes(parts, mark)}.items():
        path = archived(tmp_path / "net.pt2", parts | change)
        if way in ("none", "guard", "library"):  # which the model does not need
            np.testing.assert_array_equal(load_model(path).example_outputs, wanted)
        else:
            with pytest.raises(OffloadError, match=r"could run any code.*--trust-code"):
                load_model(path)
        assert not mark.exists(), way


def test_a_trusted_program_may(parts, tmp_path):
    inputs = ((torch.ones(2, 3, 8, 8),), {"note": Marking(tmp_path / "mark")})
    path = archived(tmp_path / "net.pt2", parts | {"data/weights/model.pt": pickled(inputs[1])})
    with pytest.raises(OffloadError, match="not a usable"):
        load_model(path, declared=TRUSTED)
    assert (tmp_path / "mark").exists()


class OwnLayer(nn.Module):
    def forward(self, x):
        return x


def test_a_checkpoint_runs_no_code(tmp_path):
    path, mark = tmp_path / "best.pt", tmp_path / "mark"
    network = yolo("yolov8n-cls").model

    class Constructing:
        def __reduce__(self):
            return tasks.DetectionModel, ({"nc": 1, "activation": f"__import__('os').mkdir('{mark}')"},)

    from ultralytics.nn import tasks

    for content, message in (
        ({"model": network, "note": Marking(mark)}, "a call of 'posix.mkdir'.*--trust-code"),
        ({"model": Constructing()}, "cannot load and export"),
        ({"model": network.state_dict()}, "holds no network"),
    ):
        torch.save(content, path)
        with pytest.raises(OffloadError, match=message):
            load_model(f"ultralytics:{path}")
        assert not mark.exists()
    network.model[0].act = OwnLayer()
    torch.save({"model": network}, path)
    with pytest.raises(OffloadError, match=r"of its own, at model\.model\.0\.act.*--trust-code"):
        load_model(f"ultralytics:{path}")
    assert load_model(f"ultralytics:{path}", (1, 3, 32, 32), declared=TRUSTED).example_outputs[0].shape == (1, 3)
