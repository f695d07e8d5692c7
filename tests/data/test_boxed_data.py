"""Labelled boxes and class names, as people save them, and the scores that come of them."""

import json
import shutil

import numpy as np
import pytest
from detectors import NAMES, built
from support import write_photos

import vitis_offload
from vitis_offload.data.class_names import read_class_names
from vitis_offload.data.coco_data import from_coco
from vitis_offload.data.objects import read_truth
from vitis_offload.data.truth import Labelled, ModelClasses
from vitis_offload.data.yolo_data import from_folder, from_yaml
from vitis_offload.data.yolo_labels import read_labels
from vitis_offload.device_choice import float_session
from vitis_offload.errors import OffloadError
from vitis_offload.measure.evaluate import evaluate, score_results
from vitis_offload.progress import Progress
from vitis_offload.report import text
from vitis_offload.tasks.raw.score import Files

MODEL = ModelClasses(3, 0, NAMES)
BOX = Labelled(1, (0.25, 0.375, 0.5, 0.25))
IDS, POLYGON = (2, 7, 90), (1, 2, 9, 2, 5, 8)


def saved(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
    return path


@pytest.fixture
def data(tmp_path):
    """Three photos of 40 by 56: with a box, with an empty label file, and with none."""
    tmp_path /= "set"
    write_photos(tmp_path / "images" / "val", 3)
    write_photos(tmp_path / "images" / "train", 1)
    saved(tmp_path / "labels" / "val" / "photo0.txt", "1 0.5 0.5 0.5 0.25\n")
    saved(tmp_path / "labels" / "val" / "photo1.txt", "")
    return tmp_path


def coco(annotations, categories=None):
    return {
        "images": [{"id": n, "file_name": f"photo{n}.png", "width": 56, "height": 40} for n in range(3)],
        "annotations": [{"id": n, "image_id": 0, "category_id": 7, **x} for n, x in enumerate(annotations)],
        "categories": [{"id": n, "name": name} for n, name in categories or reversed(list(zip(IDS, NAMES)))],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        "1 0.5 0.5 0.5 0.25\r\n\r\n1 0.5 0.5 0.5 0.25",
        "# mine\n 1.0\t5e-1\t.5\t0.5\t0.25\t\n",
        "1,0.5,0.5,0.5,0.25,,\n,,,,",
        "1, 0.5, 0.5, 0.5, 0.25",
        '"1";"0,5";"0,5";"0,5";"0,25"',
        "1 0.25 0.375 0.75 0.4 0.5 0.625",
    ],
)
def test_label_files(content, encoding, tmp_path):
    assert [x[:2] for x in read_labels(saved(tmp_path / "a.txt", content, encoding), 3)] == [BOX[:2]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 .5 .5 .1 .1", "class 3, and the classes are 0 to 2"),
        ("-1 .5 .5 .1 .1", "class -1"),
        ("0.5 .5 .1 .1 1", "class 0.5"),
        ("1 28 20 10 8", "not pixels"),
        ("1 nan .5 .1 .1", "outside 0 to 1"),
        ("1 .5 .5 .1 .1 .9", "5 values"),
        ("cat .5 .5 .1 .1", "not a class number"),
        ("1,0,5,0,5,0,5,0,25", "outside 0 to 1"),
    ],
)
def test_bad_label_files(line, message, tmp_path):
    with pytest.raises(OffloadError, match=rf"a\.txt, line 2, .*{message}"):
        read_labels(saved(tmp_path / "a.txt", f"0 .5 .5 .1 .1\n{line}"), 3)


@pytest.mark.parametrize(
    "content",
    [
        "val: images/val\nnames: [cat, traffic light, no]",
        "path: /home/gone/set\r\nval: images/val\r\nnc: 3\r\nnames:\r\n  2: no\r\n  0: Cat\r\n  1: traffic_light",
        "path: C:\\Users\\me\\set\nval: images\\val\\\nnames: [a, b, c]",
        "val: ../images/val\nnc: 3",
        "val: [/content/set/images/val]",
        "val: list.txt",
    ],
)
def test_data_yaml(content, data):
    saved(data / "list.txt", "".join(f"./images/val/photo{n}.png\r\n" for n in range(3)))
    truth = from_yaml(saved(data / "data.yaml", content, "utf-8-sig"), MODEL)
    assert [photo.objects for photo in truth.photos] == [[BOX], [], []]
    assert bool(truth.warnings) == ("[a, b, c]" in content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train: images/train", "needs a line such as"),
        ("val: valid/images", "names 'valid/images', which is not in"),
        ("val: images/train", "No photo .* has a label file"),
        ("val: images/val\nnames: {0: cat, 2: no}", "numbered 0 to 1"),
        ("val: images/val\nnc: 4\nnames: [a, b, c]", "3 names"),
        ("val: images/val\nnames: [no, dog, cat]", "not the model's"),
        ("val: images/val\nnames: [cat, traffic lite]", "2 classes and the model 3.*did you mean 'traffic light'"),
        ("val: images/val\nnames:\n\t0: cat", "not valid YAML"),
    ],
)
def test_bad_data_yaml(content, message, data):
    with pytest.raises(OffloadError, match=message):
        from_yaml(saved(data / "data.yaml", content), MODEL)


def test_classes_are_matched_by_name_and_past_a_background(data):
    path = saved(data / "data.yaml", "val: images/val\nnames: [no, cat]")
    assert from_yaml(path, MODEL).photos[0].objects[0].category == 0
    assert from_yaml(path, ModelClasses(3, 1, [])).photos[0].objects[0].category == 2


def test_a_name_that_no_label_uses_needs_no_class(data):
    path = saved(data / "data.yaml", "val: images/val\nnames: [unused, cat, hat, shoe]")
    assert from_yaml(path, MODEL).photos[0].objects[0].category == 0


def test_positions_skip_the_unused_classes_that_torchvision_keeps(data):
    model = ModelClasses(6, 1, ["__background__", "cat", "N/A", "N/A", "traffic light", "no"])
    renamed = coco([{"bbox": [1, 2, 3, 4]}], list(zip(IDS, ["cat", "signal", "no"])))
    for truth in (from_folder(data, model), from_coco(saved(data / "val.json", renamed), model, None)):
        assert truth.photos[0].objects[0].category == 4
    every = saved(data / "data.yaml", "val: images/val\nnames: [cat, hat, shoe, traffic light, no]")
    assert from_yaml(every, model).photos[0].objects[0].category == 2


@pytest.mark.parametrize("part", [".", "images", "images/val", "labels", "labels/val"])
def test_folders(data, part):
    assert [photo.objects for photo in from_folder(data / part, MODEL).photos] == [[BOX], [], []]


@pytest.mark.parametrize("part", [".", "images/val", "labels"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("classes.txt", "no\ncat"),
        ("labels/val/classes.txt", "no\r\ncat\r\n"),
        ("obj.names", "no\ncat"),
        ("pets.yml", "val: images/val\nnames: [no, cat]"),
        ("../data.yaml", "names: [no, cat]"),
        ("../pets.yaml", "path: set\nval: images/val\nnames: [no, cat]"),
    ],
)
def test_names_that_lie_with_the_data(data, name, content, part):
    saved(data / name, content)
    saved(data / "hyp.yaml", "lr0: 0.01")
    saved(data.parent / "other.yaml", "val: elsewhere\nnames: [a, b]")
    assert read_truth(data / part, MODEL).photos[0].objects[0].category == 0


def test_names_that_disagree_or_cannot_be_matched(data):
    saved(data / "classes.txt", "no\ncat")
    with pytest.raises(OffloadError, match="the model has no names"):
        read_truth(data, ModelClasses(3, 0, []))
    saved(data / "labels" / "classes.txt", "cat\nno")
    with pytest.raises(OffloadError, match="name different classes"):
        read_truth(data, MODEL)


def test_roboflows_paths_stay_inside_its_data_set(tmp_path):
    for folder, count in (("set/valid", 1), ("set/train", 1), ("valid", 2)):
        write_photos(tmp_path / folder / "images", count)
        saved(tmp_path / folder / "labels" / "photo0.txt", "1 0.5 0.5 0.5 0.25")
    path = saved(tmp_path / "set" / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [no, cat]")
    for given in (path, path.parent / "valid", path.parent / "valid" / "images"):
        (photo,) = read_truth(given, MODEL).photos
        assert photo.path == tmp_path / "set/valid/images/photo0.png" and photo.objects[0].category == 0
    shutil.rmtree(path.parent / "valid")
    with pytest.raises(OffloadError, match="which is not in"):
        read_truth(path, MODEL)


def test_a_path_that_starts_from_ultralytics_folder(data, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    saved(elsewhere / "Ultralytics" / "settings.json", {"datasets_dir": str(data.parent)})
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(elsewhere))
    assert len(from_yaml(saved(elsewhere / "stock.yaml", "path: set\nval: images/val\ntest:"), MODEL).photos) == 3


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_roboflows_coco_file_has_a_parent_category(data, parent):
    content = coco([{"bbox": [1, 2, 3, 4], "category_id": 1}], [(0, parent), (1, "cat")])
    saved(data / "images" / "val" / "_annotations.coco.json", content)
    truth = read_truth(data / "images" / "val", MODEL)
    assert truth.photos[0].objects[0].category == 0 and truth.category_ids == {0: 1}


@pytest.mark.parametrize("points", ["0.1 0.2 2 0 0 0", "0.1 0.2 -1 -1"])
def test_keypoints_follow_the_box(data, points):
    saved(data / "labels" / "val" / "photo0.txt", f"1 0.5 0.5 0.5 0.25 {points}")
    path = saved(data / "data.yaml", "val: images/val\nkpt_shape: [2, 3]")
    for truth in (from_yaml(path, MODEL), from_folder(data / "images", MODEL._replace(points=2))):
        (found,) = truth.photos[0].objects
        assert found.box == BOX.box and found.keypoints[:2] == (0.1, 0.2) and found.keypoints[2] > found.keypoints[5]
    with pytest.raises(OffloadError, match="have 2 keypoints, and the model's have 17"):
        from_yaml(path, MODEL._replace(points=17))


def test_label_files_that_match_no_photo_are_told_of(data):
    saved(data / "labels" / "val" / "photo2.png.txt", "0 .5 .5 .1 .1")
    assert "match no photo" in from_folder(data, MODEL).warnings[0]


@pytest.mark.parametrize("names", [NAMES, []])
def test_coco_files(data, names):
    annotations = [{"bbox": [14, 15, 28, 10]}, {"segmentation": [POLYGON], "iscrowd": 1, "category_id": 90}]
    path = saved(data / "annotations" / "instances_val.json", coco(annotations), "utf-16")
    truth = from_coco(path, ModelClasses(3, 0, names), None)
    assert truth.photos[0].objects == [Labelled(1, (14, 15, 28, 10)), Labelled(2, (1, 2, 8, 6), True, (POLYGON,))]
    assert truth.category_ids == dict(enumerate(IDS)) and truth.photos[0].path == data / "images/val/photo0.png"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco([{"bbox": [1, 1, 9, 9], "category_id": 3}]), "annotation 0 has the category_id 3"),
        (coco([{"bbox": [0.1, 0.1, 0.5, 0.5]}]), "fractions"),
        (coco([{"bbox": [1, 1, 9]}]), "must be x, y, width and height"),
        (coco([], [(7, "dog")]), "1 classes and the model 3"),
        (coco([{"bbox": [30, 20, 50, 35]}, {"bbox": [1, 1, 9, 9]}]), "are corners"),
        (coco([{"bbox": [5, 5, 15, 10], "area": 50}]), "are corners"),
        ([{"image_id": 1}], "not a COCO file of labels"),
        ('{"images": [', "not valid JSON"),
    ],
)
def test_bad_coco_files(content, message, data):
    with pytest.raises(OffloadError, match=message):
        from_coco(saved(data / "val.json", content), MODEL, None)


def test_two_folders_that_could_hold_the_photos(data):
    shutil.copytree(data / "images" / "val", data / "images" / "other")
    with pytest.raises(OffloadError, match="--images"):
        from_coco(saved(data / "boxes.json", coco([])), MODEL, None)
    assert len(from_coco(data / "boxes.json", MODEL, data / "images" / "other").photos) == 3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.names", "cat\r\ntraffic light \r\nno\r\n\r\n"),
        ("a.txt", "1: cat\n2: traffic light\n3: no"),
        ("a.csv", '"2","no",\n"0","cat",\n"1","traffic light",\n,,'),
        ("a.yaml", "names: [cat, traffic light, no]"),
        ("a.json", {"0": "cat", "1": "traffic light", "2": "no"}),
        ("a.json", coco([], [(0, "all of them"), *zip(IDS, NAMES)])),
    ],
)
def test_class_names(name, content, tmp_path):
    assert read_class_names(saved(tmp_path / name, content, "utf-8-sig"), 3) == NAMES


def test_eval_gives_the_same_from_each_form_and_from_a_boards_results(data, monkeypatch):
    model, annotations = vitis_offload.load(built("yolov5")), []
    for number in range(2):
        found, lines = model.predict(data / "images" / "val" / f"photo{number}.png", 0.1), []
        for (x0, y0, x1, y1), index in list(zip(found.boxes.tolist(), found.classes))[:4]:
            annotations.append({"image_id": number, "category_id": IDS[index], "bbox": [x0, y0, x1 - x0, y1 - y0]})
            lines.append(f"{index} {(x0 + x1) / 112} {(y0 + y1) / 80} {(x1 - x0) / 56} {(y1 - y0) / 40}")
        saved(data / "labels" / "val" / f"photo{number}.txt", "\n".join(lines))
    files = [saved(data / "data.yaml", "val: images/val"), data / "images", saved(data / "val.json", coco(annotations))]
    first, *others = (evaluate(model, float_session(model.bundle), path, Progress()) for path in files)
    assert first["task"] == "detection" and first["int8"]["map"] > 20 and first["float"]["map50"] > 10
    assert all(np.allclose(list(other["int8"].values()), list(first["int8"].values())) for other in others)
    assert "mAP50 int8" in text.evaluated(first) and f"3 samples in {data}/images/val" in text.evaluated(first)
    with monkeypatch.context() as board:
        board.setattr("importlib.util.find_spec", lambda name: None)
        unscored = evaluate(model, None, files[2], Progress(), Files(save_results=data / "results.json"))
    assert "int8" not in unscored and "--results" in text.evaluated(unscored)
    assert {x["category_id"] for x in json.loads((data / "results.json").read_text())} <= set(IDS)
    scored = score_results(model.bundle.manifest, files[2], data / "results.json", None, Progress())
    assert scored["int8"] == pytest.approx(first["int8"])
