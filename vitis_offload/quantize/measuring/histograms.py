"""What each fix point would cost a tensor, from the sizes of its values."""

from __future__ import annotations

import numpy as np

from vitis_offload.fixedpoint import HIGHEST_FIX, widest_fix

_DROPPED_BITS = 19  # of a float32, which leaves 16 bins to the octave
_BINS = 0x7F800000 >> _DROPPED_BITS
_CENTRES = (
    ((np.arange(_BINS, dtype=np.int32) << _DROPPED_BITS) + (1 << (_DROPPED_BITS - 1)))
    .view(np.float32)
    .astype(np.float64)
)
_VALUES_PER_CALL = 1 << 16
_FINER_TRIED = 4
_TOLERATED_SCORE_NOISE = 1e-3  # 30 dB, which is about what the layers before add
_HEADROOM = 1.15  # new data has larger values than a few samples had
_MANY_SAMPLES = 16  # these show the tails well enough, and the bit that headroom costs is better spent on precision


def _binned(values: np.ndarray) -> np.ndarray:
    return np.bincount(np.abs(values, dtype=np.float32).view(np.int32) >> _DROPPED_BITS, minlength=_BINS)


class Histogram:
    """Magnitudes, on a logarithmic scale. Its size does not depend on how much it has seen.

    A channel's *crest* is its largest value in one sample. Crests are too few to count in a squared error, but they are
    where the objects are, so cutting them has a price of its own.
    """

    def __init__(self) -> None:
        self._counts, self._crests = np.zeros((2, _BINS))
        self.peak, self._samples = 0.0, 0
        self.scale = 1.0  # what the values have since been multiplied by
        self.crest_price = 0.0  # the mean squared error that is as bad as losing them all

    def add(self, values: np.ndarray) -> Histogram:
        rows = values.reshape(-1, values.shape[-1])
        crests = np.maximum(rows.max(0), -rows.min(0))
        self.peak = float(np.max([self.peak, crests.max()]))
        self._samples += 1
        step = rows.size // _VALUES_PER_CALL + 1
        while np.gcd(step, values.shape[-1]) > 1:  # so that every channel is sampled
            step += 1
        if np.isfinite(self.peak):
            self._counts += _binned(rows.reshape(-1)[::step])
            self._crests += _binned(crests)
        return self

    @property
    def _headroom(self) -> float:
        return 1.0 if self._samples >= _MANY_SAMPLES else _HEADROOM

    def _seen(self, counts: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
        """The values that are not 0, and their shares. Many may lie just at the peak, as in an open gate."""
        used = np.flatnonzero(counts[1:]) + 1
        return np.minimum(_CENTRES[used], self.peak) * self.scale * factor, counts[used] / max(1, counts[used].sum())

    def _errors(self, factor: float, headroom: float) -> tuple[np.ndarray, np.ndarray, float]:
        """Some fix points, the mean squared error at each, and the mean square, over the values that are not 0."""
        first = widest_fix((_HEADROOM if self.crest_price else headroom) * self.peak * self.scale * factor)
        fixes = np.arange(first, min(HIGHEST_FIX, first + _FINER_TRIED) + 1)
        (values, shares), steps = self._seen(self._counts, factor), 2.0 ** -fixes[:, None]
        errors = np.minimum(values**2, steps**2 / 12) + np.maximum(0, headroom * values - 127.5 * steps) ** 2
        crests, crest_shares = self._seen(self._crests, factor)
        cut = np.maximum(0, 1 - 127.5 * steps / (_HEADROOM * crests)) ** 2 @ crest_shares
        return fixes, errors @ shares + self.crest_price * (self.scale * factor) ** 2 * cut, float(values**2 @ shares)

    def best(self, factor: float = 1.0) -> tuple[int, float]:
        """The fix point with the least squared error, and that error, were the values times `factor`."""
        fixes, errors, _ = self._errors(factor, self._headroom)
        return int(fixes[errors.argmin()]), float(errors.min())

    def chosen_fix(self) -> int:
        return self.best()[0]


class Scores(Histogram):
    """A classifier's output. Two close scores that round alike change which class wins; clipping the winner or the
    hopeless does not, so long as the runner-up fits.
    """

    def __init__(self) -> None:
        super().__init__()
        self.runner_up = 0.0

    def add(self, values: np.ndarray) -> Histogram:
        self.runner_up = max(self.runner_up, float(np.abs(np.partition(values, -2)[..., -2]).max()))
        return super().add(values)

    def chosen_fix(self) -> int:
        fixes, errors, power = self._errors(1.0, 1.0)
        harmless = (errors < power * _TOLERATED_SCORE_NOISE) & (fixes <= widest_fix(_HEADROOM * self.runner_up))
        return max([super().chosen_fix(), *fixes[harmless].tolist()])
