"""Picks the output positions that a convolution is fitted on, and says how much each counts.

Most pixels are background, and only one of a ViT's tokens gives its class. Fitted to all alike, a layer gains on the
many at the cost of the few that make the answer.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from vitis_offload.ops import Conv

_LEAST_ROWS, _ROWS_PER_TERM = 6144, 4
_CHEAP_ROWS, _CHEAP_MULTIPLICATIONS = 32768, 1 << 34  # a narrow layer can afford more
_PATCH_BYTES = 1 << 26  # which also bounds the time for the widest layers
_LEAST_STAKE = 0.1  # of the mean: what is background here may be an object on another photo
_CLAMPED_SHARE = 0.03  # that a sum counts for if its activation clamps it, and so hides a small error


class Rows(NamedTuple):
    patches: Any  # int8 [group, row, term]
    targets: Any  # [group, row, filter], before the activation
    roots: Any  # [group or 1, row, 1]: of how much each counts, which is 1 on average

    @property
    def evidence(self) -> float:
        """The number of rows that would tell as much, if all counted alike."""
        return float((self.roots.shape[1] / self.roots.pow(4).mean(1)).median())


def row_count(conv: Conv) -> int:
    terms = conv.weights[0].size
    multiplications = terms * (terms * conv.groups + 8 * conv.shape[2])  # roughly, for each row
    cheap = min(_CHEAP_ROWS, _CHEAP_MULTIPLICATIONS // multiplications)
    return min(max(_LEAST_ROWS, _ROWS_PER_TERM * terms, cheap), _PATCH_BYTES // (terms * conv.groups))


def _picks(gains: np.ndarray, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Positions, and their weights, by priority sampling (Duffield, Lund and Thorup, 2007).

    A stake is the root of a gain. By the gains themselves, a handful of objects would be all the evidence.
    """
    roots = np.sqrt(gains.ravel(), dtype=np.float64)
    stakes = _LEAST_STAKE + (roots / roots.mean() if 0 < roots.mean() < math.inf else np.ones(len(roots)))
    if count >= len(stakes):
        return np.arange(len(stakes)), stakes
    priorities = stakes / (1 - generator.random(len(stakes)))
    order = np.argpartition(-priorities, count)
    picks = np.sort(order[:count])
    return picks, np.maximum(stakes[picks], priorities[order[count]])


def sampled(
    conv: Conv,
    inputs: list[np.ndarray],
    targets: np.ndarray,
    gains: np.ndarray,
    count: int,
    generator: np.random.Generator,
) -> Rows:
    """`gains` are [sample, row, column], from `sensitivity.of_pixels`."""
    picks, weights = _picks(gains, count, generator)
    samples, *places = np.unravel_index(picks, gains.shape)
    patches, wanted = [], []
    for index, (x, y) in enumerate(zip(inputs, targets)):
        at = tuple(axis[samples == index] for axis in places)
        patches.append(conv.windows(conv.spread_array(x, np.int8))[at])
        wanted.append(y[at])
    stacked = np.concatenate(patches).reshape(len(picks), -1, conv.groups, conv.weights.shape[3]).transpose(2, 0, 1, 3)
    sums = torch.from_numpy(np.concatenate(wanted).reshape(len(picks), conv.groups, -1)).transpose(0, 1)
    shares = torch.from_numpy(weights).float().view(1, -1, 1)
    if conv.is_depthwise and conv.activation:  # each filter is solved alone, so it can have rows of its own
        shares = shares * torch.where(conv.activate(sums) == sums, 1.0, _CLAMPED_SHARE)
    roots = (shares / shares.mean(1, keepdim=True)).sqrt()
    return Rows(torch.from_numpy(stacked.reshape(*stacked.shape[:2], -1)), sums, roots)
