"""Images, tensors and labels, as people have them."""

import shutil
import sys

import cv2
import numpy as np
import pytest
import timm
import torchvision
from PIL import Image
from support import PROJECT, command, noise, shared, write_photos

import vitis_offload
from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.data.labels import parse_labels
from vitis_offload.data.samples import Samples
from vitis_offload.device_choice import float_session
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.sources import zoo
from vitis_offload.measure.evaluate import evaluate
from vitis_offload.media import images
from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.progress import Progress
from vitis_offload.scoring import metrics
from vitis_offload.scoring.intervals import with_losses

SPEC = TensorSpec("x", (1, 3, 40, 56))


@pytest.mark.parametrize("name", ["resnet50", "efficientnet_b0", "timm:resnet50.a1_in1k"])
def test_preprocessing_agrees_with_the_models_own(name):
    if name.startswith("timm:"):
        config = timm.data.resolve_data_config(timm.models.get_pretrained_cfg(name[5:]).to_dict())
        theirs = timm.data.create_transform(**config)
    else:
        theirs = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    named = zoo.find(name)
    for path in images.find_images(shared("imagenet", "calib"))[:8]:
        difference = (
            named.preprocessing.apply(images.read_image(path), named.shape)[0]
            - theirs(Image.open(path).convert("RGB")).numpy()
        )
        assert np.abs(difference).mean() < 0.002


def test_a_messy_folder(tmp_path):
    picture = Image.open(write_photos(tmp_path / "a" / "b", 1)[0]).convert("RGB")
    picture.save(tmp_path / "Été à Zürich.PNG")
    picture.convert("RGBA").save(tmp_path / "alpha.png")
    cv2.imwrite(str(tmp_path / "deep.png"), np.array(picture)[:, :, ::-1].astype(np.uint16) * 257)
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.JPG", exif=exif, quality=100, subsampling=0)
    picture.convert("L").save(tmp_path / "grey.png")
    for stray in ("notes.txt", "._phone.JPG", "Thumbs.db", "broken.jpg"):
        (tmp_path / stray).write_text("not a picture")
    skipped = []
    samples = Samples(tmp_path, [SPEC], Preprocessing((0,), (1,)), skipped.append)
    found = {s.name.rpartition("/")[2]: samples.inputs(s)[0] for s in samples.read()}
    grey, plain = found.pop("grey.png"), found.pop("photo0.png")
    assert len(found) == 4 and all(np.abs(x - plain).max() < 0.02 for x in found.values())
    assert np.array_equal(grey[0, 0], grey[0, 2])
    assert len(skipped) == 1 and "broken.jpg" in skipped[0]


def test_no_readable_image_is_an_error(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"")
    with pytest.raises(OffloadError, match=r"broken\.jpg"):
        Samples(tmp_path, [SPEC], Preprocessing()).check()


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("change", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8"), lambda x: x[:, None]])
def test_tensor_files(tmp_path, save, change):
    x = noise((3, *SPEC.shape[1:]))
    save(tmp_path / "x", change(x))
    assert np.array_equal(
        np.concatenate([s.tensors[0] for s in Samples(next(tmp_path.iterdir()), [SPEC], Preprocessing()).read()]), x
    )


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 40, 56, 3)), "It must be .samples, 3, 40, 56."),
        (np.full(SPEC.shape, np.nan), "NaN"),
        (np.array([{}]), "not as numbers"),
    ],
)
def test_bad_tensor_files(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(OffloadError, match=message):
        Samples(tmp_path / "x.npy", [SPEC], Preprocessing()).check()


def labelled(text, folder, encoding="utf-8"):
    found = parse_labels(
        text.encode(encoding), "labels", [folder / "é 1.jpg", folder / "sub" / "2.PNG"], folder, ["cat", "dog", "owl"]
    )
    return {path.name: label for path, label in found.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "file,label\né 1.jpg,2\nsub/2.PNG,0\n",
        "é 1.jpg;2\r\n\r\nsub\\2.png;0\r\n;\r\n",
        "My labels\n\nlabel\tfile\n2\té 1.jpg\n0\t2.PNG",
        "é 1.jpg 2\n2.PNG   0\n",
        ',file,label\n0,"é 1.jpg", 2.0\n1,"./sub/2.PNG", 0.0\n',
        "e\u0301 1,owl\n2,cat\n",
    ],
)
def test_labels_files(text, encoding, tmp_path):
    assert labelled(text, tmp_path, encoding) == {"é 1.jpg": 2, "2.PNG": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2.PNG,1\nother.jpg,1", "Line 2 of labels names no image"),
        ("2.PNG,fish", "no class index"),
        ("5,2.PNG,1", "several numbers"),
        ("2.PNG,1\n2.PNG,0", "an earlier line gave it 1"),
        ("file,label", "labels none"),
    ],
)
def test_bad_labels_files(text, message, tmp_path):
    with pytest.raises(OffloadError, match=message):
        labelled(text, tmp_path)


def test_scores():
    iou, top = metrics.MeanIou(), metrics.TopK()
    iou.add(np.array([0, 0, 1, 1, 1]), np.array([0, 1, 1, 1, 255]))
    assert iou.results()[0]["miou"] == pytest.approx(100 * (1 / 2 + 2 / 3) / 2)
    for label in (1, 2, 0, 6):
        top.add(np.array([1, 2, 3, 4, 5, 6, 0]), label)
    assert top.results() == [{"top1": 25, "top5": 50}]


def test_the_interval_of_a_loss_is_as_wide_as_chance_makes_it():
    """One sample in ten is lost and one in twenty won, so the loss is 5 points. Both sides get the same ones wrong."""
    generator, intervals_found = np.random.default_rng(0), []
    for _ in range(200):
        totals = {"float": metrics.TopK(), "int8": metrics.TopK()}
        for labels in generator.choice([(0, 0), (1, 1), (0, 1), (1, 0)], 200, p=[0.45, 0.4, 0.1, 0.05]):
            for total, label in zip(totals.values(), labels):
                total.add(np.arange(2), label)
        intervals_found.append(with_losses({name: x.results() for name, x in totals.items()})["loss"]["top1"])
    assert 0.9 < np.mean([x["low"] < 5 < x["high"] for x in intervals_found]) < 0.99
    assert "loss" not in with_losses({"float": [{"top1": 50.0}], "int8": [{"top1": 25.0}]})


def scored(bundle, data):
    session = vitis_offload.load(bundle)
    return evaluate(session, float_session(session.bundle), data, Progress())


def test_eval_of_a_classifier(classifier, photos, tmp_path):
    """Half of the photos are labelled with the bundle's own answer, and half with another."""
    session, lines = vitis_offload.load(classifier), []
    for index, path in enumerate(images.find_images(photos)):
        label = (session(session.preprocess(path)).argmax() + index % 2) % 6
        (tmp_path / str(label)).mkdir(exist_ok=True)
        shutil.copy(path, tmp_path / str(label))
        lines.append(f"{path.name},{label}")
    by_folders = scored(classifier, tmp_path)
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    assert by_folders["int8"] == scored(classifier, tmp_path)["int8"] and by_folders["int8"]["top1"] == 50
    unlabelled = scored(classifier, photos)
    assert unlabelled["task"] == "unlabelled" and "int8" not in unlabelled and unlabelled["outputs"][0]["sqnr_db"] > 26


def test_eval_of_a_segmenter_with_palette_masks(segmenter, photos, tmp_path):
    session = vitis_offload.load(segmenter)
    (tmp_path / "masks").mkdir()
    for path in images.find_images(shutil.copytree(photos, tmp_path / "images")):
        classes = session(session.preprocess(path))["out"][0].argmax(0).astype(np.uint8)
        classes[:3] = 255
        mask = Image.fromarray(classes)
        mask.putpalette(images.coloured(np.arange(256)).tobytes())
        mask.save(tmp_path / "masks" / path.name)
    result = scored(segmenter, tmp_path)
    assert result["int8"]["miou"] == 100 and 80 < result["float"]["miou"] < 100


def test_the_calibration_scripts(tmp_path):
    write_photos(tmp_path / "all" / "common", 20)
    write_photos(tmp_path / "all" / "rare", 1, size=(9, 30))
    command(
        [sys.executable, PROJECT / "calibration" / "draw_subset.py", tmp_path / "all", tmp_path / "few", "--count", 3]
    )
    assert sorted(images.read_image(path).shape[0] for path in images.find_images(tmp_path / "few")) == [9, 40, 40]
