"""The C API gives Python's answers, under the address and undefined-behaviour sanitizers."""

import copy
import fcntl
import itertools
import json
import random
import re
import shutil
import struct
from pathlib import Path

import answering
import cv2
import deformable_detectors
import interface
import numpy as np
import pytest
import raw_detectors
import yolo_family
from boards import ANOTHER, OURS, SHOW_DPU, Board
from c_programs import FRAME, check_boxes, check_classes, check_mask, random_frame, rows, sanitized, variant
from detectors import KINDS, built, wide_and_tall, yolov8n
from support import PROJECT, Net, shared
from torch import nn

import vitis_offload
from vitis_offload.media.frames import ORDERS
from vitis_offload.media.preprocess import Preprocessing

pytestmark = pytest.mark.slow
HEADER = (PROJECT / "vitis_offload/c/offload.h").read_text()
STATUSES = re.findall(r"OFFLOAD_(\w+)", HEADER[HEADER.index("OFFLOAD_OK") : HEADER.index("} offload_status")])


@pytest.fixture(scope="module")
def programs(classifier, tmp_path_factory):
    return sanitized(classifier, tmp_path_factory)


def outcomes(programs, work, *bundles, **options):
    """The status and message of opening each, and predicting."""
    text = programs.on_frame("predict", FRAME, 0.25, 0.45, *bundles, work=work, **options)
    found = re.findall(r"^status (\d) (.*?)(?=^status|^box|\Z)", text, re.M | re.S)
    assert len(found) == len(bundles)
    return [(STATUSES[int(status)], message) for status, message in found]


def without_grids(manifest):
    manifest["detection"]["grids"], manifest["input_table"] = [], []


def test_the_example_classifies(programs, classifier, tmp_path):
    check_classes(programs, classifier, tmp_path)


@pytest.mark.parametrize("steps", [{}, {"letterbox": "centre"}, {"crop": 0.8}])
def test_the_example_segments(programs, segmenter, copy, tmp_path, steps):
    manifest = json.loads((segmenter.path / "manifest.json").read_text())
    manifest["preprocessing"] |= steps
    (copy(segmenter) / "manifest.json").write_text(json.dumps(manifest))
    check_mask(programs, tmp_path / "copy", tmp_path)


def test_the_example_runs_the_trained_segmenter(programs, tmp_path):
    folder = shared("segmenter")
    options = {"weights": folder / "weights.pt", "calib": folder / "calib", "effort": "fast"}
    options |= {"preprocessing": "imagenet", "accept_loss": True}
    bundle = vitis_offload.build(f"{folder}/model.py:Segmenter", (1, 3, 240, 320), output=tmp_path / "out", **options)
    check_mask(programs, bundle, tmp_path, cv2.imread(str(min((folder / "val/images").iterdir()))))


def test_the_example_takes_a_released_bundle_with_two_subgraphs(programs, tmp_path):
    trial = PROJECT / "tests/fixtures/release-0.1.0/segmenter"
    assert "timing only" in programs.example(trial, FRAME, tmp_path, status=2).stderr and not list(
        tmp_path.glob("*.pgm")
    )
    check_mask(programs, interface.as_if_trained(trial, tmp_path), tmp_path)


def test_the_example_takes_a_released_detector(programs, tmp_path):
    bundle = PROJECT / "tests/fixtures/release-3b71d88/detector"
    found = rows(programs.example(bundle, FRAME, tmp_path).stdout, "box", 6)
    check_boxes(found, vitis_offload.load(bundle).predict(FRAME), 1e-4)


def test_depth_points_and_text_are_pythons(programs, tmp_path):
    def both(kind, frame):
        bundle = answering.built(kind)
        return programs.example(bundle, frame, tmp_path).stdout, vitis_offload.load(bundle).predict(frame)

    expected = both("depth", FRAME)[1]
    np.testing.assert_allclose(np.fromfile(tmp_path / "depth.bin", np.float32), expected.ravel(), atol=1e-5)
    for said, expected in (both(kind, FRAME) for kind in ("heatmaps", "landmarks")):
        np.testing.assert_allclose(rows(said, "point", 3), expected.keypoints, atol=0.01)
    for said, line in (both(kind, answering.stripes("aa-a#é")) for kind in ("text", "blank last", "text in float")):
        assert f"text {line.score:.4f} aa#é\n" in said


@pytest.mark.filterwarnings("ignore:This bundle was built with --accept-loss")
@pytest.mark.parametrize("kind", [*raw_detectors.KINDS, "recipe"])
def test_faces_cut_yolos_and_own_decodings_are_pythons(programs, tmp_path, kind):
    def in_float(manifest):
        without_grids(manifest)
        manifest["detection"]["programs"] = []

    bundle, frame = raw_detectors.built(kind), random_frame(108, 192)
    model = vitis_offload.load(bundle)
    slowly = model.task.decode(model.run_flat([model.preprocess(frame, "bgr")]), frame)
    for folder, expected in ((bundle, model.predict(frame)), (variant(bundle, tmp_path / "slow", in_float), slowly)):
        said = programs.example(folder, frame, tmp_path).stdout
        check_boxes(rows(said, "box", 6), expected, 1e-4)
        if expected.keypoints is not None:
            points = rows(said.replace("  keypoint", "point"), "point", 3)
            np.testing.assert_allclose(points, expected.keypoints.reshape(-1, 3), atol=0.01)


def test_the_example_takes_a_stored_detector_with_two_subgraphs(programs, tmp_path):
    bundle = PROJECT / "tests/fixtures/format-3-split"
    found = rows(programs.example(bundle, FRAME, tmp_path).stdout, "box", 6)
    check_boxes(found, vitis_offload.load(bundle, "simulator").predict(FRAME), 1e-4)


def test_the_example_replaces_only_its_own_mask(programs, segmenter, tmp_path):
    (tmp_path / "mask.pgm").write_text("mine")
    assert all("wrote mask2.pgm" in programs.example(segmenter, FRAME, tmp_path).stdout for _ in range(2))
    assert (tmp_path / "mask.pgm").read_text() == "mine"


def test_a_map_with_its_channels_last(programs, photos, tmp_path):
    model = Net(lambda conv, x: conv(x).permute(0, 2, 3, 1), nn.Conv2d(3, 9, 3, 2, 1))
    options = {"calib": photos, "preprocessing": "imagenet", "output": tmp_path / "out"}
    check_mask(programs, vitis_offload.build(model, (1, 3, 32, 48), **options), tmp_path)


def test_a_masks_threshold_is_the_bundles(programs, photos, tmp_path):
    model = Net(lambda conv, x: 1.2 * (9 * conv(x)).sigmoid() - 0.04, nn.Conv2d(3, 1, 3, 2, 1, bias=False))
    options = {"calib": photos, "preprocessing": "imagenet", "output": tmp_path / "out", "task": "segment"}
    bundle = vitis_offload.build(model, (1, 3, 32, 48), **options)
    assert "over 0.5" in bundle.report["task_evidence"]
    check_mask(programs, bundle, tmp_path)


def test_a_batch_of_integers_gives_one_answer(programs, photos, tmp_path):
    layers = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), nn.Linear(32, 6))
    model, example = Net(lambda net, x: net(x.float() / 255), layers), np.zeros((2, 3, 16, 16), np.uint8)
    bundle = vitis_offload.build(model, example, calib=photos, preprocessing="0to255", output=tmp_path / "out")
    check_classes(programs, bundle, tmp_path)


@pytest.mark.parametrize("steps", [{"crop_rounds_down": True}, {"crop_squashes": True}])
def test_an_embedding_with_the_crops_of_transformers(programs, classifier, copy, tmp_path, steps):
    manifest = json.loads((classifier.path / "manifest.json").read_text()) | {"task": "embed"}
    manifest["preprocessing"] |= {"crop": 16 / 19, **steps}
    (copy(classifier) / "manifest.json").write_text(json.dumps(manifest))
    found = rows(programs.example(tmp_path / "copy", FRAME, tmp_path).stdout, "embedding", 1).ravel()
    np.testing.assert_allclose(found, vitis_offload.load(tmp_path / "copy").predict(FRAME).embedding, 1e-6)


def test_a_detr(programs, photos, tmp_path):
    def forward(conv, x):
        queries = conv(x).flatten(2).transpose(1, 2)
        return 4 * queries[..., 4:] - 2, queries[..., :4].sigmoid()

    (tmp_path / "names.txt").write_text("cat\ndog\nfox")
    options = {"calib": photos, "head": "detr", "labels": tmp_path / "names.txt", "output": tmp_path / "out"}
    bundle = vitis_offload.build(Net(forward, nn.Conv2d(3, 7, 8, 8)), (1, 3, 48, 64), **options)
    found = rows(programs.example(bundle, FRAME, tmp_path).stdout, "box", 6)
    assert bundle.report["subgraphs"]
    check_boxes(found, vitis_offload.load(bundle).predict(FRAME), 1e-4)


@pytest.mark.filterwarnings("ignore:This bundle was built with --accept-loss")
def test_a_detr_that_samples_its_maps(programs, tmp_path):
    bundle = deformable_detectors.built("rt_detr")[0]
    found = rows(programs.example(bundle, FRAME, tmp_path).stdout, "box", 6)
    check_boxes(found, vitis_offload.load(bundle).predict(FRAME), 1e-4)


def test_a_task_that_is_newer_than_the_library_gives_its_outputs(programs, classifier, tmp_path):
    model = vitis_offload.load(classifier)
    programs.example(variant(classifier, tmp_path / "new", lambda x: x.update(task="paint")), FRAME, tmp_path)
    assert (tmp_path / "output.bin").read_bytes() == model(model.preprocess(FRAME, "bgr")).tobytes()


def test_a_bundle_calibrated_on_tensors_takes_no_frame(programs, three_subgraphs, tmp_path):
    assert "--preprocess" in programs.example(three_subgraphs, FRAME, tmp_path, status=2).stderr


@pytest.mark.filterwarnings("ignore:This bundle was built with --accept-loss")
@pytest.mark.parametrize("kind", yolo_family.KINDS)
def test_masks_keypoints_and_angles_are_pythons(programs, tmp_path, kind):
    bundle, frame = yolo_family.built(kind), random_frame(108, 192)
    model, slow = vitis_offload.load(bundle), variant(bundle, tmp_path / "slow", without_grids)
    options = model.task.options(conf=0.3, max_det=9, classes=[0, 2], agnostic=True)
    own_outputs = model.run_flat([model.preprocess(frame, "bgr")])
    for folder, expected in (
        (bundle, model.answer(frame, options)),
        (slow, model.task.decode(own_outputs, frame, options)),
    ):
        said = programs.on_frame("detect", frame, folder, work=tmp_path)
        check_boxes(rows(said, "box", 6), expected)
        if expected.masks is not None:
            np.testing.assert_array_equal(np.fromfile(tmp_path / "masks", bool), expected.masks.ravel())
        if expected.keypoints is not None:
            np.testing.assert_allclose(rows(said, "point", 3), expected.keypoints.reshape(-1, 3), atol=1e-3)
        if expected.angles is not None:
            wanted = np.column_stack([expected.angles, expected.corners.reshape(-1, 8)])
            np.testing.assert_allclose(rows(said, "rotated", 9), wanted, atol=1e-3)
    check_boxes(rows(programs.example(bundle, frame, tmp_path).stdout, "box", 6), model.predict(frame), 1e-4)


@pytest.mark.filterwarnings("ignore:This bundle was built with --accept-loss")
def test_tracks_are_pythons(programs, tmp_path):
    bundle, frame, expected = yolo_family.built("keypoints"), random_frame(108, 192), []
    model = vitis_offload.load(bundle)
    for turn in range(4):
        found = model.track(frame[:, 2 * turn :][:, :184], stream=turn == 3)
        expected += zip(found.ids, found.boxes[:, 0], found.keypoints[:, 0, 0])
    assert len(expected) > 4
    np.testing.assert_allclose(
        rows(programs.on_frame("track", frame, bundle, work=tmp_path), "id", 3), expected, atol=1e-3
    )


def test_yuv_frames_give_pythons_boxes(programs, tmp_path):
    model, frame = vitis_offload.load(built("yolov8")), random_frame(108, 192)
    lines = frame.reshape(108, -1)
    frames = [lines[:81, :192], np.vstack([lines[:54, :192], lines[56:83, :192]]), lines[:, :384].reshape(108, 192, 2)]
    *said, odd = programs.on_frame("yuv", frame, built("yolov8"), work=tmp_path).split("status")[1:]
    for route, pixels, order in zip(said, frames, ["nv12", "nv12", "yuyv"], strict=True):
        check_boxes(rows(route, "box", 6), model.predict(pixels, 0.1, 0.6, order=order))
    assert "even width" in odd


def test_the_example_runs_a_model_that_has_no_task(programs, segmenter, tmp_path):
    model = vitis_offload.load(segmenter)
    raw = variant(segmenter, tmp_path / "raw", lambda manifest: manifest.update(task="raw"))
    programs.example(raw, FRAME, tmp_path)
    assert (tmp_path / "output.bin").read_bytes() == model(model.preprocess(FRAME, "bgr"))["out"].tobytes()


@pytest.mark.parametrize("kind", KINDS)
def test_each_head_gives_pythons_boxes_by_each_route(programs, tmp_path, kind):
    model, slow = vitis_offload.load(built(kind)), variant(built(kind), tmp_path / "slow", without_grids)
    for frame in (random_frame(108, 192), random_frame(200, 75)):
        said = programs.on_frame("predict", frame, 0.1, 0.6, built(kind), slow, work=tmp_path)
        for route in said.split("status 0")[1:]:
            check_boxes(rows(route, "box", 6), model.predict(frame, 0.1, 0.6))
        assert said.count("status 0") == 2
    said, expected = programs.example(built(kind), frame, tmp_path).stdout, model.predict(frame)
    check_boxes(rows(said, "box", 6), expected, 1e-4)
    assert [line.split(maxsplit=7)[7] for line in said.splitlines()] == expected.names


def test_a_frame_goes_straight_into_the_runners_own_buffer(programs, tmp_path):
    bundle, board = built(next(iter(KINDS))), programs.board(tmp_path)
    programs.example(bundle, FRAME, tmp_path)  # for the proof
    for is_copied in (False, True):
        said = programs.example(bundle, FRAME, tmp_path, DEBUG_DPU_RUNNER="1")
        check_boxes(rows(said.stdout, "box", 6), vitis_offload.load(bundle).predict(FRAME), 1e-4)
        assert ("copy input" in said.stderr) == is_copied
        board.file("dev/dpu", "")  # the Vivado flow lends none


def test_the_example_runs_yolov8n(programs, tmp_path):
    for frame in (cv2.imread(str(photo)) for photo in wide_and_tall()):
        found = rows(programs.example(yolov8n(), frame, tmp_path).stdout, "box", 6)
        check_boxes(found, vitis_offload.load(yolov8n()).predict(frame), 1e-4)


def test_two_threads_run_three_subgraphs_each_on_its_own_core(programs, three_subgraphs, tmp_path):
    session = vitis_offload.load(three_subgraphs)
    inputs = [np.roll(session.bundle.golden("inputs", 1)[0], thread) for thread in range(2)]
    for thread, x in enumerate(inputs):
        x.tofile(tmp_path / f"input0.{thread}")
    with Board(tmp_path / "board", cores=3) as board:
        board.learn_names(three_subgraphs)
        programs.run("exercise", "run", three_subgraphs, work=tmp_path, board=board)  # for the proof
        board.runs.clear()
        said = programs.run("exercise", "run", three_subgraphs, work=tmp_path, board=board).stdout
    assert said.splitlines() == [
        " ".join(map(str, (s.name, s.dtype, *s.shape))) for s in session.inputs + session.outputs
    ]
    for thread, x in enumerate(inputs):
        assert (tmp_path / f"output0.{thread}").read_bytes() == session(x).tobytes()
    assert len(set(board.runs)) == len(board.runs) == 6


@pytest.mark.parametrize("size", [(45, 70), (333, 211), (64, 96), (32, 48), (1, 1), (2, 500)])
def test_preprocessing_gives_pythons_numbers(programs, segmenter, tmp_path, size):
    fits = [{}, {"crop": 0.875}, {"letterbox": "centre"}, {"letterbox": "top-left"}]
    shapes, cases = itertools.cycle([(1, 3, 32, 48), (2, 21, 17, 3), (1, 1, 30, 30)]), {}
    for index, (interpolation, fit) in enumerate(itertools.product(["bilinear", "bicubic", "opencv"], fits)):
        steps, shape = Preprocessing(interpolation=interpolation, bgr=index % 2 == 0, **fit), next(shapes)

        def change(manifest, steps=steps, shape=shape):
            manifest["preprocessing"], manifest["inputs"][0]["shape"] = vars(steps), shape

        cases[variant(segmenter, tmp_path / str(index), change)] = steps, shape
    frame = random_frame(*size)
    programs.on_frame("preprocess", frame, *cases, work=tmp_path)
    for folder, (steps, shape) in cases.items():
        found, expected = np.fromfile(folder / "input", np.float32), steps.apply(frame[:, :, ::-1].copy(), shape)
        np.testing.assert_allclose(found, expected.ravel(), rtol=0, atol=1e-5 * (shape[1] == 1), err_msg=str(steps))


def test_each_kind_of_damage_has_its_message(programs, classifier, tmp_path):
    def truncate(path):
        path.write_bytes(path.read_bytes()[:-64])

    def link_outside(path):
        path.symlink_to(path.rename(tmp_path / "outside"))

    damage = [
        ("vitis_ai_0.xmodel", truncate, "vitis_ai_0.xmodel is truncated or damaged"),
        ("cpu/x86_64.so", truncate, "x86_64.so is truncated or damaged"),
        ("vitis_ai_0.xmodel", Path.unlink, "vitis_ai_0.xmodel is missing"),
        ("vitis_ai_0.xmodel", link_outside, "outside the bundle"),
        ("manifest.json", Path.unlink, "is not a bundle"),
        ("manifest.json", truncate, "manifest.json is damaged"),
        ("manifest.json", lambda path: path.write_text("[" * 10**6), "nests too deeply"),
        ("manifest.json", lambda path: path.write_text('{"format": 99}'), "format version 99"),
    ]
    folders = [variant(classifier, tmp_path / str(index)) for index in range(len(damage))]
    for folder, (name, harm, _) in zip(folders, damage):
        harm(folder / name)
    for (status, message), (*_, expected) in zip(outcomes(programs, tmp_path, *folders), damage):
        assert expected in message and status == ("NEWER_FORMAT" if "version" in expected else "BAD_BUNDLE")
    assert "is missing" in programs.example(folders[2], FRAME, tmp_path, status=2).stderr


def places(value, path=()):
    """Of every value in a manifest; of a list, only in its first few."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:4]) if isinstance(value, list) else ()
    return [found for key, item in items for found in ((*path, key), *places(item, (*path, key)))]


def check_any_manifest_is_survived(programs, bundle, work, count):
    """No checksum covers the manifest."""
    values = [None, -1, 0, 1, 2, 7, 1000, 2**62, 1e300, "", "vitis_ai_7", "../x", "segment", "int8", [], [[]], {}]
    generator = random.Random(0)

    def change(manifest):
        *parents, last = generator.choice(places(manifest))
        for key in parents:
            manifest = manifest[key]
        manifest[last] = copy.deepcopy(generator.choice(values))

    programs.board(work).tool("show_dpu", f"echo '{SHOW_DPU.format(0, OURS)}'")  # which is quicker than AMD's
    variants = [variant(bundle, work / str(n), change) for n in range(count)]
    found = outcomes(programs, work, *variants, DEBUG_DPU_RUNNER_DRY_RUN="1")
    assert {"OK", "BAD_BUNDLE"} <= {status for status, _ in found}
    assert all(message.strip() for status, message in found if status != "OK")


@pytest.mark.parametrize("name", ["classifier", "segmenter", "yolox", "ssd", "attending", "masks", "end2end-points"])
def test_no_manifest_crashes_it(programs, request, tmp_path, name):
    make = built if name in KINDS else yolo_family.built if name in yolo_family.KINDS else request.getfixturevalue
    bundle = make(name)
    check_any_manifest_is_survived(programs, bundle, tmp_path, 150)


def test_each_fault_of_a_board_has_its_status(programs, classifier, tmp_path):
    """test_both_languages.py has their messages, and what is remembered of them."""
    board = programs.board(tmp_path)

    def statuses(count=1):
        return [status for status, _ in outcomes(programs, tmp_path, *[classifier] * count)]

    board.fingerprint = int(ANOTHER, 16)
    assert statuses() == ["WRONG_FINGERPRINT"]
    board.fingerprint, board.faults = int(OURS, 16), "status"
    assert statuses() == ["DPU_FAILED"]
    with (board.root / "tmp/DPU_0").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert statuses() == ["DPU_BUSY"]
    board.memory(total=1024, free=1, cached=0)
    assert statuses() == ["OUT_OF_MEMORY"]
    board.memory(total=9999, free=9999, cached=0)
    board.faults = ""
    assert statuses() == ["OK"]
    board.faults = "timeout"
    assert statuses(2) == ["DPU_HUNG"] * 2


def test_a_product_must_ship_the_proof(programs, classifier, copy, tmp_path):
    shutil.rmtree(copy(classifier) / "proof")
    ((status, message),) = outcomes(programs, tmp_path, tmp_path / "copy")
    assert status == "BAD_BUNDLE" and "Ship them too" in message


YOLO_REGIONS = ("masks", "keypoints", "rotated")  # each also finds its own regions: boxes, faces and corners


@pytest.mark.parametrize("kind", ["classify", "segment", "crop", "depth", "landmarks", "text", *YOLO_REGIONS])
def test_regions_are_pythons(programs, classifier, segmenter, copy, tmp_path, kind):
    """Python's are those of crops made by hand."""
    bundle = {"classify": classifier, "segment": segmenter, "crop": segmenter}.get(kind)
    bundle = bundle or (yolo_family if kind in YOLO_REGIONS else answering).built(kind)
    if kind == "crop":
        manifest = json.loads((path := (bundle := copy(bundle)) / "manifest.json").read_text())
        path.write_text(json.dumps({**manifest, "preprocessing": {**manifest["preprocessing"], "crop": 0.8}}))
    finder = bundle if kind in YOLO_REGIONS else built("yolov8")
    order, frame = ("yuyv", FRAME[:, :, :2].copy()) if kind == "classify" else ("bgr", FRAME)
    outlines = [
        [[5.5, 3.2], [60.9, 40]],
        [[-9, 11], [33, 99]],
        [[9, 9], [30, 9]],
        [[20, 2], [75, 15], [60, 44], [8, 30]],
        [[25, 15], [42, 12], [35, 24], [29, 33], [43, 31]],
    ]
    packed = (struct.pack("i11f", len(x), *np.resize(x, 10), 0) for x in outlines)
    (tmp_path / "regions").write_bytes(b"".join(packed))
    frame.tofile(tmp_path / "frame")
    words = [*frame.shape[1::-1], bundle, finder]
    said = programs.run("regions", *words, work=tmp_path, ORDER=str(ORDERS.index(order))).stdout.split("region\n")[1:]

    model, found = vitis_offload.load(bundle), vitis_offload.load(finder).predict(frame, order=order)
    answers = [model.predict(frame, regions=[np.ravel(x) if len(x) == 2 else x], order=order)[0] for x in outlines]
    answers += model.predict(frame, regions=found[:2], margin=0.25, order=order)
    if isinstance(answers[0], np.ndarray):
        maps = np.fromfile(tmp_path / "maps", np.float32 if kind == "depth" else np.uint8)
        assert np.nanmax(maps) > 0
        return np.testing.assert_array_equal(maps, np.ravel(answers))
    assert len(answers[0]) and not len(answers[2])
    for text, answer in zip(said, answers, strict=True):
        assert kind != "text" or f"text {answer.text}\n" in text
        sizes = {"scores": 1} if kind == "classify" else {"boxes": 4, "keypoints": 3, "corners": 1, "angles": 1}
        for name in sizes.keys() & answer.fields.keys():
            np.testing.assert_allclose(rows(text, name, sizes[name]).ravel(), answer.fields[name].ravel(), atol=0.02)
    if answers[0].masks is not None:
        masks = np.concatenate([answer.masks for answer in answers])
        assert masks.any() and np.array_equal(np.fromfile(tmp_path / "maps", bool), masks.ravel())
