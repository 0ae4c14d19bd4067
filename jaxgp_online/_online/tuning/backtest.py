"""Judging a candidate on later rows: it learns up to a cutoff, and predicts what follows."""

from typing import NamedTuple

import numpy as np

from ..._history.scoring import Errors, calibration_of, errors_in
from ..model.model import Widening
from ..model.neighbours import Neighbours
from ..model.posterior import Posterior
from .candidate import Candidate

_CUTOFFS = (0.6, 0.75, 0.88)  # shares of the rows
_QUERIES = 96  # after each cutoff
_LEAST_ROWS = 24
_LEAD_BINS = 3


class Backtest(NamedTuple):
    errors: Errors
    leads: np.ndarray  # each query's time after its cutoff
    cutoffs: np.ndarray  # and which cutoff that is

    @classmethod
    def of(cls, candidate: Candidate, times: np.ndarray) -> "Backtest | None":
        """`times` are those of the training set's rows. None if they are too few, or if it fades.

        Differenced rows depend on earlier ones only, so those up to a cutoff make a posterior.
        """
        model, training = candidate.model, candidate.training
        order = np.argsort(times, kind="stable")
        ranks = (np.array(_CUTOFFS) * len(times)).astype(int)
        cutoffs = np.unique(times[order][ranks])
        cutoffs = cutoffs[cutoffs > times[order[0]]]
        if model.half_life or len(times) < _LEAST_ROWS or not len(cutoffs):
            return None
        precisions = model.precisions(training.weights, training.inputs)
        gram, projection, done, scored, leads = 0, 0, 0, [], []
        for cutoff in cutoffs:
            past, later = np.split(order, [np.searchsorted(times[order], cutoff)])
            design, targets = candidate.design[past[done:]], candidate.targets[past[done:]]
            gram, projection, done = (
                gram + design.T @ design,
                projection + design.T @ targets,
                len(past),
            )
            earlier = model._replace(posterior=Posterior.of(gram, projection))
            known = training.inputs.take(past), training.values[past], precisions[past]
            queries = later[
                np.unique((np.linspace(0, 1, _QUERIES) ** 1.5 * (len(later) - 1)).astype(int))
            ]
            prediction = Neighbours.of(model.local, *known).predict(
                earlier, training.inputs.take(queries)
            )
            cells = training.cells.take(queries)
            scored.append(model.scored(prediction, cells.targets, cells.weights))
            leads.append(times[queries] - times[past[-1]])
        numbers = np.repeat(np.arange(len(leads)), [len(each) for each in leads])
        return cls(errors_in(np.concatenate(scored)), np.concatenate(leads), numbers)

    @property
    def loss(self) -> float:
        """The log of the mean squared error, averaged over the cutoffs and the outputs."""
        squares = self.errors.residual**2
        means = [squares[self.cutoffs == each].mean(axis=0) for each in np.unique(self.cutoffs)]
        return float(np.log(np.array(means) + 1e-300).mean())

    def widening(self, calibration: np.ndarray, step: float, noise_share: float) -> Widening:
        """Beyond the `calibration` that suits the next `step`.

        The errors after one cutoff move together, so a few good runs never narrow an interval.
        """
        order = np.argsort(self.leads, kind="stable")
        order = order[self.leads[order] > 1.5 * step]
        bins = [each for each in np.array_split(order, _LEAD_BINS) if len(each)]
        leads = [step, *(np.median(self.leads[each]) for each in bins)]
        scores = self.errors.scores / calibration
        factors = [1, *(calibration_of(scores[each]).mean() for each in bins)]
        return Widening(np.maximum.accumulate(leads), np.maximum.accumulate(factors), noise_share)
