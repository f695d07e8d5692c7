"""Images, masks and labels in the forms and layouts that people have."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import write_photos

from vitis_offload.data.datasets import open_dataset
from vitis_offload.data.labels import parse_labels
from vitis_offload.data.masks import Masks
from vitis_offload.errors import OffloadError
from vitis_offload.media import images

CLASSES = np.array([[0, 1, 1], [2, 0, 255]], np.uint8).repeat(4, 0).repeat(4, 1)


def save(picture, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
    return path


def turned(tag):
    exif = Image.Exif()
    exif[0x0112] = tag
    return exif


@pytest.fixture
def photo(tmp_path):
    return Image.open(write_photos(tmp_path / "source", 1, CLASSES.shape)[0])


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, "png") for mode in ("1", "L", "LA", "P", "RGBA")),
        *((mode, "tif") for mode in ("1", "L", "P", "RGB", "RGBA", "CMYK")),
        *((mode, "bmp") for mode in ("1", "P", "RGB")),
        *(("CMYK", "jpg"), ("L", "jpeg"), ("RGBA", "webp"), ("P", "gif"), ("1", "pbm"), ("RGB", "jp2"), ("RGB", "ppm")),
    ],
)
def test_images_are_read_as_pillow_reads_them(mode, suffix, photo, tmp_path):
    picture = photo.convert(mode)
    if "A" in mode:
        picture.putalpha(255 if suffix == "tif" else 128)  # OpenCV lays a TIFF on black
    path = save(picture, tmp_path / "all" / f"picture.{suffix}")
    assert images.find_images(path.parent) == [path]
    np.testing.assert_allclose(images.read_image(path), Image.open(path).convert("RGB"), atol=2)


def test_deep_images(photo, tmp_path):
    grey = np.array(photo.convert("L"))
    for name, pixels in {
        "a.png": grey * np.uint16(257),
        "b.tif": grey * np.uint16(257),
        "c.tif": grey / np.float32(255),
    }.items():
        np.testing.assert_array_equal(images.read_image(save(pixels, tmp_path / name))[:, :, 1], grey)
    with pytest.raises(OffloadError, match="does not say which value is white"):
        images.read_image(save(grey * np.uint16(4), tmp_path / "ten bits.png"))


def masks_read(folder, classes):
    data = open_dataset(folder, None, [])
    masks = Masks(data.masks, classes)
    return [masks.read(name) for name in data.masks]


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        (["images/a.jpg"], ["masks/a_mask.png"]),
        (["Images/x/a.png"], ["Annotations/x/a.png"]),
        (["a.jpg"], ["a_mask.png"]),
        (["val/images/a.jpg", "train/images/b.jpg"], ["val/masks/a.png", "train/masks/b.png"]),
        (["JPEGImages/a.jpg", "JPEGImages/b.jpg"], ["SegmentationClass/a.png", "SegmentationClass/b.png"]),
        (
            ["leftImg8bit/val/x/a_leftImg8bit.png", "leftImg8bit/train/x/b_leftImg8bit.png"],
            ["gtFine/val/x/a_gtFine_labelTrainIds.png", "gtFine/val/x/a_gtFine_color.png"],
        ),
    ],
)
def test_layouts_with_masks(photos, masks, photo, tmp_path):
    folder = tmp_path / "data"
    for name in (*photos, *masks):
        save(photo if name in photos else CLASSES, folder / name)
    if "JPEG" in photos[0]:
        (folder / "ImageSets/Segmentation").mkdir(parents=True)
        (folder / "ImageSets/Segmentation/val.txt").write_text("a\r\n")
    assert open_dataset(folder, None, []).masks == {str(folder / photos[0]): folder / masks[0]}


def test_masks_that_pair_with_nothing_say_which_layout_is_wanted(photo, tmp_path):
    save(photo, tmp_path / "data/pictures/a.jpg"), save(CLASSES, tmp_path / "data/masks/a.png")
    assert "images/ and masks/" in open_dataset(tmp_path / "data", None, []).warnings[0]
    save(photo, tmp_path / "data/images/b.jpg")
    with pytest.raises(OffloadError, match="images/ and masks/"):
        open_dataset(tmp_path / "data", None, [])


def one_mask(tmp_path, photo, mask, classes, name="a.png", **options):
    save(photo, tmp_path / "data/images/a.jpg", **options), save(mask, tmp_path / "data/masks" / name)
    return masks_read(tmp_path / "data", classes)[0]


def test_kinds_of_mask(photo, tmp_path):
    optimized = Image.fromarray(CLASSES + 1)
    optimized.putpalette(np.repeat([255, 0, 1, 2], 3).tolist())
    for mask in (CLASSES.astype(np.uint16), np.dstack([CLASSES] * 3), optimized):
        np.testing.assert_array_equal(one_mask(tmp_path, photo, mask, 3), CLASSES)
    with pytest.raises(OffloadError, match="colour picture"):
        one_mask(tmp_path, photo, images.coloured(CLASSES), 3)


def test_cityscapes_label_ids_become_its_19_classes(photo, tmp_path):
    ids = np.select([CLASSES == 0, CLASSES == 1, CLASSES == 2], [7, 8, 11], 4).astype(np.uint8)
    np.testing.assert_array_equal(one_mask(tmp_path, photo, ids, 19, "a_gtFine_labelIds.png"), CLASSES)


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535), np.True_])
def test_white_is_the_foreground_unless_another_mask_has_class_1(white, photo, tmp_path):
    foreground = CLASSES == 1
    np.testing.assert_array_equal(one_mask(tmp_path, photo, foreground * white, 2), foreground)
    with pytest.raises(OffloadError, match="only black and white"):
        masks_read(tmp_path / "data", 5)
    save(photo, tmp_path / "data/images/b.jpg"), save(foreground.astype(np.uint8), tmp_path / "data/masks/b.png")
    np.testing.assert_array_equal(masks_read(tmp_path / "data", 2)[0], foreground * 255)


@pytest.mark.parametrize("tag", range(1, 9))
def test_a_mask_is_turned_with_its_photo(tag, photo, tmp_path):
    upright = np.array(ImageOps.exif_transpose(Image.open(save(CLASSES, tmp_path / "m.png", exif=turned(tag)))))
    np.testing.assert_array_equal(one_mask(tmp_path, photo, CLASSES, 3, exif=turned(tag)), upright)
    if upright.shape != CLASSES.shape:  # drawn on the photo as it is shown
        np.testing.assert_array_equal(one_mask(tmp_path, photo, upright, 3, exif=turned(tag)), upright)


def test_class_folders_keep_their_labels(photo, tmp_path):
    for name in ("val/cat/a.png", "val/dog/b.png", "val/preview.png", "train/cat/c.png"):
        save(photo, tmp_path / "data" / name)
    for folder in (tmp_path / "data", tmp_path / "data/val"):
        data = open_dataset(folder, 2, [])
        assert list(data.labels.values()) == [0, 1] and "preview.png" in data.warnings[-1]
    assert list(open_dataset(tmp_path / "data", 2, ["dog", "cat"]).labels.values()) == [1, 0]


def numbered(text, folder, classes=(), count=4):
    found = parse_labels(text.encode(), "labels", [folder / f"{n}.png" for n in range(4)], folder, classes, count)
    return {int(path.stem): label for path, label in found.items()}


@pytest.mark.parametrize(
    "text",
    [
        "class,image_id\n3,0\n0,1\n1,2\n",
        "class,id\n3,0\n0,1\n1,2\n",
        "y;Image Name\n3;0\n0;1\n1;2\n",
        "0.png 3.000000e+00\n1.png 0.000000e+00\n2.png 1E+00\n",
        "3,0.png\n0,1.png\n1,2.png\n",
        "index,image_id,label\n1,0,3\n2,1,0\n3,2,1\n",
        "file,class_name,class_id\n0,d,3\n1,a,0\nfile,class_name,class_id\n2,b,1\n",
    ],
)
def test_labels_of_numbered_images(text, tmp_path):
    assert numbered(text, tmp_path) == {0: 3, 1: 0, 2: 1}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("3,0\n0,1\n1,2\n", {}, "either column could name the images"),
        ("0.png,2", {"classes": ["1", "2", "3"]}, "could mean class 1 or 2"),
        ("0.png,crane", {"classes": ["crane", "crane"]}, "could mean class 0 or 1"),
        ("0.png;1,000", {"count": 1001}, "could mean class 1 or 1000"),
        ("7,9\n0,5", {}, "Line 1 of labels names no image"),
    ],
)
def test_ambiguous_labels_are_refused(text, options, message, tmp_path):
    with pytest.raises(OffloadError, match=message):
        numbered(text, tmp_path, **options)
