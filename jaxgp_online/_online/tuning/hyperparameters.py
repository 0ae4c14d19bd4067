"""What the searches move: the logs of the prior's variances and scales, with their own prior."""

from typing import NamedTuple

import numpy as np

from ..model.additive import Curves, Effects, Lines, Seasons
from ..model.events import Events
from ..model.temporal import SHAPES, Temporal
from .families import Family
from .training import TrainingSet

_NOISE_FLOOR = 1e-8
_SPREAD, _TIMESCALE_SPREAD = 3.0, 1.5  # of the normal priors on the logs
_BLOCK_CENTRES = {Lines: -1.0, Curves: -3.0, Effects: -2.0, Seasons: -2.0, Events: 0.0}
_SHARED_CENTRES = dict(offset=-1, trend=-1.5, bend=-3, walk=-2.5, rough=-3.5, smooth=-4, drift=-4)
_OWN_CENTRES = dict(offset=-2, trend=-4, bend=-4, walk=-3.5, rough=-4.5, smooth=-5, drift=-5)


class Logs(NamedTuple):
    """Each field is a vector, which is empty if the model has no such part."""

    kernel: np.ndarray  # the family's vector
    noise: np.ndarray  # of its variance
    fade: np.ndarray = np.zeros(0)  # of the rate at which the features' weights fade, for each row
    blocks: np.ndarray = np.zeros(0)  # of each additive block's variance
    shared: np.ndarray = np.zeros(0)  # the next three are `Temporal`'s
    own: np.ndarray = np.zeros(0)
    timescales: np.ndarray = np.zeros(0)

    @property
    def flat(self) -> np.ndarray:
        return np.concatenate(self)

    def moved(self, move: np.ndarray) -> "Logs":
        """By a vector in the order of `flat`."""
        parts = np.split(move, np.cumsum([len(field) for field in self])[:-1])
        return Logs(*(field + part for field, part in zip(self, parts, strict=True)))


class Hyperparameters(NamedTuple):
    family: Family
    logs: Logs
    centre: Logs  # of their prior
    loss: float = np.inf

    @classmethod
    def centred(
        cls, family: Family, training: TrainingSet | None = None, half_life: float | None = None
    ) -> "Hyperparameters":
        """With no `training` set, the prior is the kernel alone."""
        logs = Logs(np.zeros(len(family.spread)), np.log([0.1]))
        if training is not None:
            centres = [_BLOCK_CENTRES[type(block)] for block in training.blocks]
            logs = logs._replace(blocks=np.array(centres))
        if training is not None and training.timing is not None:
            step, has_series = training.timing.step, bool(training.view.series_columns)
            logs = logs._replace(
                noise=np.array([-4.0]),
                shared=np.array([_SHARED_CENTRES[shape] for shape in SHAPES], float),
                own=np.array([_OWN_CENTRES[shape] for shape in SHAPES if has_series], float),
                timescales=np.log([4 * step, 4 * step, 0.3]),
            )
        return cls(family, logs, logs).fading(half_life)

    @property
    def spread(self) -> Logs:
        """Of their prior."""
        usual = Logs(*(np.full(len(field), _SPREAD) for field in self.logs))
        return usual._replace(
            kernel=self.family.spread,
            fade=usual.fade * np.inf,
            timescales=np.full(len(usual.timescales), _TIMESCALE_SPREAD),
        )

    @property
    def noise(self) -> float:
        return np.exp(self.logs.noise[0]) + _NOISE_FLOOR

    @property
    def scatter(self) -> float:
        """The variance that a row has beside the features: the noise, and departures that pass."""
        return self.noise + np.exp(np.r_[self.logs.shared[-3:], self.logs.own[-3:]]).sum()

    @property
    def may_fade(self) -> bool:
        """With time in the prior, a changing function shows as a drift that outweighs the rest."""
        return not len(self.logs.shared) or 2 * np.exp(self.logs.shared[-1]) > self.scatter

    @property
    def half_life(self) -> float | None:
        if not len(self.logs.fade):
            return None
        return float(np.log(2) / 2 / np.exp(self.logs.fade[0].clip(-20, -3)))

    def temporal(self, cycles: np.ndarray) -> Temporal:
        shared, own, timescales = map(
            np.exp, (self.logs.shared, self.logs.own, self.logs.timescales)
        )
        metric = self.family.build(self.logs.kernel)[0]
        return Temporal(shared, own if len(own) else None, timescales, metric, cycles)

    def fading(self, half_life: float | None) -> "Hyperparameters":
        fade = np.log([np.log(2) / 2 / half_life] if half_life else [])
        return self._replace(
            logs=self.logs._replace(fade=fade), centre=self.centre._replace(fade=fade)
        )

    def like(self, other: "Hyperparameters") -> "Hyperparameters":
        """At the `other`'s values, in each part that has the same size."""
        pairs = zip(self.logs, other.logs, strict=True)
        return self._replace(logs=Logs(*(b if len(a) == len(b) else a for a, b in pairs)))

    def without_drift(self) -> "Hyperparameters":
        def lowered(logs: Logs) -> Logs:
            return logs._replace(shared=np.r_[logs.shared[:-1], -20])

        return self._replace(logs=lowered(self.logs), centre=lowered(self.centre))

    def with_logs(self, **fields: np.ndarray) -> "Hyperparameters":
        return self._replace(logs=self.logs._replace(**fields))

    def smoothed(self, noise: float) -> "Hyperparameters":
        """With the kernel back at its centre, and this share of the variance taken for noise."""
        vector = np.log(max(1 - noise, 0.015)) * self.family.growth - sum(self.family.stretches) / 3
        return self.with_logs(kernel=vector, noise=np.log([noise]))
