"""Inputs for a model, read one at a time from images or from an .npy or .npz, so that memory stays flat."""

from __future__ import annotations

import contextlib
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.bundle.tensors import conformed
from vitis_offload.errors import OffloadError, first_line
from vitis_offload.media.frames import as_frame
from vitis_offload.media.images import find_images, opencv
from vitis_offload.media.preprocess import Preprocessing, image_size

TENSOR_SUFFIXES = (".npy", ".npz")


class Sample(NamedTuple):
    """An array for each of the model's inputs, or else a photo."""

    name: str
    tensors: list[np.ndarray]
    frame: np.ndarray | None = None

    @property
    def given(self) -> np.ndarray | list[np.ndarray]:
        return self.tensors if self.frame is None else self.frame


class _Array:
    """The samples of one input, in an open .npy."""

    def __init__(self, file: IO[bytes], spec: TensorSpec) -> None:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, fortran, self.dtype = read_header(file)
        if self.dtype.kind not in "fiub":
            raise OffloadError(f"Input {spec.name!r} is given as {self.dtype}, not as numbers.")
        self.file, self.spec, self.start = file, spec, file.tell()
        self.size = math.prod(spec.shape)
        self.count = math.prod(shape) // self.size
        if spec.shape[1:] not in (shape, shape[1:]) and spec.shape != shape[1:]:
            wanted = ", ".join(["samples", *map(str, spec.shape[1:])])
            raise OffloadError(f"Input {spec.name!r} is given with shape {shape}. It must be ({wanted}).")
        self.whole = np.frombuffer(file.read(), self.dtype).reshape(shape, order="F").ravel() if fortran else None

    def read(self, index: int) -> np.ndarray:
        if self.whole is not None:
            return conformed(self.whole[index * self.size :][: self.size].reshape(self.spec.shape), self.spec)
        self.file.seek(self.start + index * self.size * self.dtype.itemsize)
        return conformed(
            np.frombuffer(self.file.read(self.size * self.dtype.itemsize), self.dtype).reshape(self.spec.shape),
            self.spec,
        )


@contextlib.contextmanager
def _arrays(path: Path, specs: Sequence[TensorSpec]) -> Iterator[list[_Array]]:
    try:
        with contextlib.ExitStack() as stack:
            if zipfile.is_zipfile(path):
                archive = stack.enter_context(zipfile.ZipFile(path))
                named = [f"{spec.name}.npy" for spec in specs]
                names = named if set(named) <= set(archive.namelist()) else archive.namelist()
                files: list[IO[bytes]] = [stack.enter_context(archive.open(name)) for name in names]
            else:
                files = [stack.enter_context(path.open("rb"))]
            if len(files) != len(specs):
                raise OffloadError(
                    f"It holds {len(files)} arrays, and the model takes {len(specs)}: "
                    f"{', '.join(s.name for s in specs)}."
                )
            arrays = [_Array(file, spec) for file, spec in zip(files, specs)]
            if len({array.count for array in arrays}) > 1 or not arrays[0].count:
                raise OffloadError(
                    f"Its arrays hold {[array.count for array in arrays]} samples; each needs the same number, "
                    "at least 1."
                )
            yield arrays
    except OffloadError as error:
        raise OffloadError(f"{path}: {error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise OffloadError(f"{path} is truncated or is not an .npy or .npz ({first_line(error)[:100]}).") from None


def check_source(path: Path) -> None:
    """What can be checked before the model is known."""
    if not path.exists():
        raise OffloadError(f"There is no file or folder {path}.")
    if path.is_dir() and not find_images(path):
        raise OffloadError(f"There are no images in {path}. Give a folder of images, or an .npy or .npz of tensors.")


class Samples:
    """`skip` is told of each unreadable image; without it, one is an error."""

    def __init__(
        self,
        source: str | os.PathLike[str] | list[Path],
        specs: Sequence[TensorSpec],
        preprocessing: Preprocessing,
        skip: Callable[[str], None] | None = None,
    ) -> None:
        self.specs, self.preprocessing, self.skip = specs, preprocessing, skip
        self.file: Path | None = None
        self.images: list[Path] = source if isinstance(source, list) else []
        if not isinstance(source, list):
            path = Path(source)
            check_source(path)
            if path.is_file() and path.suffix.lower() in TENSOR_SUFFIXES:
                self.file = path
            else:
                self.images = find_images(path) if path.is_dir() else [path]
        self.count = len(self.images)
        if self.file:
            with _arrays(self.file, specs) as arrays:
                self.count = arrays[0].count
        elif len(specs) > 1:
            raise OffloadError(
                f"The model takes {len(specs)} inputs, so images will not do. Pass an .npz with an array for each."
            )
        else:
            image_size(specs[0].shape)

    def check(self) -> None:
        """Every tensor must be sound, and at least one image readable."""
        if self.file:
            for _ in self.read():
                pass
        elif next(Samples(self.images, self.specs, self.preprocessing, lambda _: None).read(), None) is None:
            raise OffloadError(f"None of the {self.count} images could be read; the first is {self.images[0]}.")

    def read(self, indexes: Sequence[int] | None = None) -> Iterator[Sample]:
        indexes = range(self.count) if indexes is None else indexes
        if self.file:
            with _arrays(self.file, self.specs) as arrays:
                for index in indexes:
                    yield Sample(f"{self.file}[{index}]", [array.read(index) for array in arrays])
            return
        opencv()  # without it, every image would be skipped
        for path in (self.images[index] for index in indexes):
            try:
                frame = as_frame(path)
            except OffloadError as error:
                if self.skip is None:
                    raise
                self.skip(f"{error} It was skipped.")
                continue
            yield Sample(str(path), [], frame)

    def inputs(self, sample: Sample) -> list[np.ndarray]:
        if sample.frame is None:
            return sample.tensors
        return [self.preprocessing.apply(sample.frame[:, :, ::-1], self.specs[0].shape)]
