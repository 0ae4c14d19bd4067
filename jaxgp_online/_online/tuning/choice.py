"""Choosing between two candidates, on rows that neither has seen."""

from typing import NamedTuple

import numpy as np

from ..._history.scoring import lead
from .backtest import Backtest
from .candidate import Candidate

LEAST_HELD_ROWS, _MOST_HELD_ROWS = 64, 2048
_MOST_JUDGED_ROWS = 2048
SOME_LEAD = 0.9  # that more freedom must earn, in standard errors. One great row gives a lead of 1
CLEAR_LEAD = 2.0
_LATER_WEIGHT = 0.5  # beside the left-out rows; backtests are few, and so noisy
_LARGE_GAIN = 0.05  # in the log of the squared error


class Judge(NamedTuple):
    """Its arrays run over the kept rows."""

    held: np.ndarray  # which rows no search may see
    times: np.ndarray | None = None  # if later rows count too

    @classmethod
    def holding_out(cls, order: np.ndarray, total: int, is_needed: bool = False) -> "Judge":
        """An eighth of the rows at the places in `order`.

        If that is too few to tell by, none are held out, or if that `is_needed`, up to a fifth.
        """
        held, count = np.zeros(total, bool), min(len(order) // 8, _MOST_HELD_ROWS)
        if count < LEAST_HELD_ROWS:
            count = min(len(order) // 5, LEAST_HELD_ROWS) * (is_needed and len(order) >= 40)
        held[order[:count]] = True
        return cls(held)

    def places(self, *candidates: Candidate) -> np.ndarray:
        """The rows that all of these can be judged on: those held out, if there are enough."""
        places = candidates[0].training.places[candidates[0].judged]
        for other in candidates[1:]:
            places = places[np.isin(places, other.training.places[other.judged])]
        held = places[self.held[places]]
        is_enough = len(held) >= np.clip(self.held.sum(), 1, LEAST_HELD_ROWS)
        return np.sort(held if is_enough else places)[-_MOST_JUDGED_ROWS:]

    def better(self, incumbent: Candidate, challenger: Candidate, margin: float = 0.0) -> Candidate:
        """The challenger must lead by `margin` standard errors, or do much better on later rows."""
        places = self.places(incumbent, challenger)
        old, new = incumbent.errors(places), challenger.errors(places)
        is_ahead = lead(new, old) > margin
        tests = [self.backtest(each) for each in (incumbent, challenger)]
        if tests[0] is None or tests[1] is None:
            return challenger if is_ahead else incumbent
        ratios = np.mean(old.residual**2, axis=0) / np.mean(new.residual**2 + 1e-300, axis=0)
        near_gain, later_gain = np.log(ratios + 1e-300).mean(), tests[0].loss - tests[1].loss
        gain = near_gain + _LATER_WEIGHT * later_gain
        is_enough = gain > _LARGE_GAIN or (is_ahead and gain > min(margin, 0) * _LARGE_GAIN)
        return challenger if is_enough else incumbent

    def backtest(self, candidate: Candidate) -> Backtest | None:
        if self.times is None:
            return None
        if "backtest" not in candidate.memo:
            candidate.memo["backtest"] = Backtest.of(
                candidate, self.times[candidate.training.places]
            )
        return candidate.memo["backtest"]


def margin_of_freedom(candidate: Candidate) -> float:
    """The lead that a freer kernel must earn. With many inputs, it is freer still."""
    return CLEAR_LEAD if candidate.training.has_many_inputs else SOME_LEAD
