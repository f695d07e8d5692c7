"""Made-up clips, whose objects' paths are known."""

import itertools

import numpy as np
import pytest

from vitis_offload.vision.tracking import Tracker, lowest_score


def box(x, y, width=40, height=80):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def followed(frames, seed=0, jitter=1.0):
    """Each frame maps objects to (box, score). Returns each object's ids. The detector shuffles them, and shakes."""
    tracker, random, seen = Tracker(), np.random.default_rng(seed), {}
    for frame in frames:
        names = random.permutation(list(frame)).tolist()
        boxes = np.reshape([frame[name][0] for name in names], (-1, 4)) + random.normal(0, jitter, (len(names), 4))
        ids = tracker.ids(boxes, np.array([frame[name][1] for name in names]), np.zeros(len(names), int), 0.25)
        for name, found in zip(names, ids.tolist()):
            seen.setdefault(name, []).append(found)
    return seen


@pytest.mark.parametrize("seed", range(5))
def test_ids_survive_a_crossing_and_ten_hidden_frames(seed):
    def frame(at):
        objects = {
            "right": (box(6 * at, 100), 0.9),
            "left": (box(360 - 6 * at, 108), 0.8),
            "down": (box(500, 9 * at), 0.7),
        }
        hidden = {"down"} if 20 <= at < 30 else {"left"} if seed % 2 and 29 <= at <= 31 else set()
        return {name: value for name, value in objects.items() if name not in hidden}

    seen = followed(map(frame, range(60)), seed)
    assert len(seen["down"]) == 50 and sorted(tuple(set(ids)) for ids in seen.values()) == [(1,), (2,), (3,)]


def test_a_doubtful_box_continues_a_track_and_starts_none():
    frames = [{"fading": (box(3 * at, 50), 0.9 if at < 5 else 0.15), "ghost": (box(300, 50), 0.15)} for at in range(50)]
    assert followed(frames) == {"fading": [1] * 50, "ghost": [0] * 50}
    assert [lowest_score(0.25), lowest_score(0.05)] == pytest.approx([0.1, 0.05])


def test_a_flash_gets_no_id_and_a_long_absence_a_new_one():
    still = {"still": (box(50, 50), 0.4)}
    seen = followed([still, {**still, "flash": (box(300, 50), 0.9)}, *[{}] * 31, still, still])
    assert seen == {"still": [1, 1, 0, 2], "flash": [0]}


def test_the_pairing_is_the_best_of_all():
    """Among boxes that all overlap, taking each one's favourite in turn would often do worse."""
    random = np.random.default_rng(0)
    for _ in range(50):
        before, after = (np.array([box(*random.uniform(0, 25, 2)) for _ in range(n)]) for n in random.integers(2, 6, 2))
        sides = np.minimum(before[:, None, 2:], after[:, 2:]) - np.maximum(before[:, None, :2], after[:, :2])
        gains = np.zeros((6, 6))
        gains[1 : len(before) + 1, : len(after)] = np.maximum(sides.prod(2) / (6400 - sides.prod(2)) - 0.2, 0)
        tracker = Tracker()
        ids = [tracker.ids(x, np.ones(len(x)), np.zeros(len(x), int), 0.25) for x in (before, after)][1]
        best = max(gains[order, range(6)].sum() for order in itertools.permutations(range(6)))
        assert gains[ids, range(len(ids))].sum() == pytest.approx(best, abs=1e-4)


def test_more_objects_than_it_holds_and_boxes_that_are_not_boxes():
    crowd = {at: (box(50 * (at % 40), 90 * (at // 40)), 0.9) for at in range(1100)}
    assert sum(ids[0] > 0 for ids in followed([crowd] * 3).values()) == 1024
    broken = {"flat": (box(9, 9, 9, 0), 0.9), "nan": (box(np.nan, 9), 0.9), "sound": (box(9, 9), 0.9)}
    assert followed([broken] * 2, jitter=0) == {"flat": [0, 0], "nan": [0, 0], "sound": [1, 1]}


@pytest.mark.parametrize(("score", "ids"), [(0.28, [0, 0]), (0.32, [0, 1])])
def test_a_new_track_is_confirmed_as_ultralytics_does(score, ids):
    assert followed([{}, *[{"new": (box(50, 50), score)}] * 2], jitter=0) == {"new": ids}
