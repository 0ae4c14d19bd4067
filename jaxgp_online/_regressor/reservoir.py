"""The bounded sample of rows that the regressor tunes on."""

from typing import NamedTuple

import numpy as np

SIZE = 16_384


class Sample(NamedTuple):
    """Some rows of a stream, with their row numbers."""

    X: np.ndarray
    y: np.ndarray
    rows: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Sample":
        return Sample(self.X[index], self.y[index], self.rows[index])

    def in_order(self) -> "Sample":
        return self.take(np.argsort(self.rows))

    def at_most(self, count: int, seed: int) -> "Sample":
        """A random subset, in random order."""
        return self.take(
            np.random.default_rng([seed, len(self.y)]).permutation(len(self.y))[:count]
        )


def empty(num_features: int) -> Sample:
    return Sample(np.zeros((SIZE, num_features)), np.zeros(SIZE), np.full(SIZE, -1, np.int64))


def filled(reservoir: Sample) -> Sample:
    return reservoir.take(reservoir.rows >= 0)


def add(reservoir: Sample, new: Sample, *, recent: bool, seed: int) -> None:
    """In place: keep the most `recent` rows, or else a uniform sample of all (algorithm R)."""
    slots = new.rows % SIZE
    if not recent and new.rows[-1] >= SIZE:
        drawn = np.random.default_rng([seed, new.rows[0]]).integers(0, new.rows + 1)
        slots = np.where(new.rows < SIZE, slots, drawn)
    kept = slots < SIZE
    for stored, values in zip(reservoir, new, strict=True):
        stored[slots[kept]] = values[kept]
