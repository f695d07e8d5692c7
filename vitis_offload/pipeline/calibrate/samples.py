"""Reads the calibration data, and shares it out: what is fitted to, what chooses between results, and what judges."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from vitis_offload.bundle.manifest import TensorSpec
from vitis_offload.cache.encoding import digest
from vitis_offload.data.samples import Samples
from vitis_offload.frontend.examples import example_inputs
from vitis_offload.pipeline.analysis import Analysis
from vitis_offload.pipeline.calibrate.unusual import KINDS, Photos
from vitis_offload.pipeline.calibrate.views import is_picture, other_views, views
from vitis_offload.pipeline.checks.accuracy import Runs

MOST_OBSERVED = 1000  # samples that the ranges see, one at a time
LEAST_FOR_FITTING = 4
_GENERATED = _LEAST_UNUSUAL = 4
_MOST_JUDGED = 8
_ENOUGH_TO_SPARE = 24  # samples. With fewer, the ranges need them all, so those that judge also choose.


def _spread(count: int, most: int) -> list[int]:
    return sorted({index * count // most for index in range(most)})


class Source:
    def __init__(self, analysis: Analysis, specs: list[TensorSpec]) -> None:
        self.examples, self.skipped = analysis.model.examples, dict[str, None]()
        calib, self._warn = analysis.options.calib, analysis.progress.warn
        self.samples = None if calib is None else Samples(calib, specs, analysis.preprocessing, self._skip)
        generated = 1 if analysis.model.stand_in_weights else _GENERATED  # more could not make stand-ins any better
        self.count = self.samples.count if self.samples else generated

    def _skip(self, message: str) -> None:
        if message not in self.skipped:
            self.skipped[message] = None
            self._warn(message)

    def read(self, most: int) -> Iterator[list[np.ndarray]]:
        indexes = _spread(self.count, most)
        if self.samples:
            yield from map(self.samples.inputs, self.samples.read(indexes))
            return
        for index in indexes:  # the example first: it may be real data, and only it can have sensible integers
            made = example_inputs([x.shape or (1,) for x in self.examples], seed=index)
            yield [
                new.reshape(x.shape).astype(x.dtype) if index and x.dtype.kind == "f" else x
                for x, new in zip(self.examples, made)
            ]


def first_look(analysis: Analysis, specs: list[TensorSpec]) -> list[list[np.ndarray]]:
    """A few samples, for what must be known before calibrating."""
    source = Source(analysis, specs)
    return list(source.read(_MOST_JUDGED if source.samples else 1)) or [next(source.read(source.count))]


def every_sample(analysis: Analysis, specs: list[TensorSpec]) -> Iterator[list[np.ndarray]]:
    return Source(analysis, specs).read(MOST_OBSERVED)


def as_photos(analysis: Analysis, samples: Runs) -> Photos:
    are_real = analysis.options.calib is not None and not analysis.model.stand_in_weights
    return Photos(samples, analysis.preprocessing if are_real and analysis.purpose.knows_preprocessing else None)


def _mixed(*groups: Runs) -> Runs:
    """Evenly, since some steps read only the first few samples."""
    placed = [(at / len(group), sample) for group in groups for at, sample in enumerate(group)]
    return [sample for _, sample in sorted(placed, key=lambda item: item[0])]


class Shares:
    """`most_kept` bounds the samples in memory, and `most_views` the views that a step may add."""

    def __init__(self, source: Source, thorough: bool, most_kept: int, most_views: int) -> None:
        kept = list(source.read(most_kept if thorough else _MOST_JUDGED if source.samples else 1))
        kept = kept or [next(source.read(source.count))]
        # Folders are often sorted by class or by scene, so those held out must not be the last few.
        kept = [kept[index] for index in np.random.default_rng(0).permutation(len(kept))]
        self.held_out = min(_MOST_JUDGED, len(kept) // 4) if thorough and len(kept) >= LEAST_FOR_FITTING else 0
        self.fitted, self.judges = kept[: -self.held_out], kept[-self.held_out :]
        has_views = bool(self.held_out and source.samples and source.samples.images and is_picture(kept[0]))
        self._most_kept, self._most_views, self.unusual = most_kept, most_views * has_views, list[Runs]()
        self.judges_chose = not self.held_out or len(kept) < _ENOUGH_TO_SPARE
        if self.judges_chose:
            self.choosers = self.judges
        elif has_views:
            self.choosers = other_views(self.fitted[-self.held_out :])
        else:
            self.fitted, self.choosers = self.fitted[: -self.held_out // 2], self.fitted[-self.held_out // 2 :]
        self._unseen = set() if self.judges_chose else set(map(digest, self.judges)) - set(map(digest, self.fitted))

    def views(self, samples: Runs, most: int) -> Iterator[list[np.ndarray]]:
        return views(samples, min(most, self._most_views)) if self._most_views else iter(())

    def add_unusual(self, photos: Photos, kinds: list[str]) -> None:
        counts = {kind: max(_LEAST_UNUSUAL, round(KINDS[kind].share * len(photos))) for kind in kinds}
        self.unusual = [list(photos.views(kind, count)) for kind, count in counts.items()]

    def batch(self) -> Runs:
        """What is fitted to, and then the choosers."""
        room = self._most_kept - len(self.choosers)
        taught = [*_mixed(self.fitted, *self.unusual), *self.views(self.fitted, room - len(self.fitted))]
        return [*taught[:room], *self.choosers]

    def only_judges(self, sample: list[np.ndarray]) -> bool:
        return bool(self._unseen) and digest(sample) in self._unseen
