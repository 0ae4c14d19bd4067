"""When to tune. Every moment is a count of rows, so it does not matter how they are cut."""

from typing import NamedTuple

from .kept import BLOCK_ROWS

LEAST_ROWS = 96  # after a change, for a model to be tuned on them alone
_EARLY_BLOCKS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192)
UNTUNED_ROWS = 256  # from which a model that may not search takes its scales
_YOUNG_ROWS = 2048  # up to which the stream need only grow by a third
_LONGEST_WAIT = 1024  # for a tuning that is outdated, or a verdict on a rise


def rows_to_block_end(seen: int) -> int:
    if seen < _EARLY_BLOCKS[-1]:
        return next(end for end in _EARLY_BLOCKS if end > seen) - seen
    return BLOCK_ROWS - seen % BLOCK_ROWS


class Schedule(NamedTuple):
    """Its fields are row numbers."""

    start: int = 0  # the rows before it are forgotten
    streamed_from: int = 0  # and those before this came as a set
    tuned_at: int = 0
    is_stale: bool = False  # errors or outliers have grown
    rise: int | None = None  # where errors rose, if that may yet prove to be a change
    rise_tried_at: int = 0
    is_outdated: bool = False  # a column, a category or a class has come that the fit lacks
    is_urgent: bool = False  # a row has shown the model to be wrong, so no block may end first

    def tuning_is_due(self, seen: int, half_life: float | None, is_eager: bool = True) -> bool:
        """Each time the stream doubles, or if it `is_eager`, more often while it is young."""
        age, wait = self.tuned_at - self.start, seen - self.tuned_at
        usual = age * (0.3 if is_eager and age < _YOUNG_ROWS else 0.9)
        if half_life is not None:
            usual = min(usual, max(5 * half_life, _LONGEST_WAIT, min(age / 8, 16 * _LONGEST_WAIT)))
        if self.is_stale:
            usual = min(usual, age / 4, 8 * _LONGEST_WAIT)
        return self.is_urgent or wait > (
            min(usual, age / 8, _LONGEST_WAIT - 1) if self.is_outdated else usual
        )

    def restart_is_due(self, seen: int) -> bool:
        """It is tried each time that the rows since the rise have doubled."""
        if self.rise is None:
            return False
        return seen - self.rise >= max(LEAST_ROWS, 2 * (self.rise_tried_at - self.rise))

    def tuned(self, seen: int) -> "Schedule":
        return self._replace(tuned_at=seen, is_stale=False, is_outdated=False, is_urgent=False)

    def restart_tried(self, seen: int) -> "Schedule":
        """Errors that rose for another reason still call for a tuning."""
        assert self.rise is not None
        rise = self.rise if seen - self.rise < _LONGEST_WAIT else None
        is_stale = self.is_stale or self.tuned_at < self.rise + LEAST_ROWS
        return self._replace(rise=rise, rise_tried_at=seen, is_stale=is_stale)
