"""The estimators' model. For a row with inputs x, a time t and a target y,

    g(y) = features(x, t) . w  +  local(x, t)  +  noise,        w ~ N(0, I),

where g is the identity or the log, followed by standardising. The features are a constant, lines,
curves, the effects of categories, seasons, a level in time, and a dictionary of kernel values.
The local part is a Gaussian process for what they cannot hold: fine detail in x, short departures
in time, and the level of each series.

For labels, the same sum gives logits, and `labels.py` says how a label becomes a Gaussian row.

Each row is conditioned on a few kept rows near it (Vecchia, 1988). Kriging the local part gives
their weights b and a variance d, and then

    g(y) - b' g(y_near) = (features - b' features_near) . w  +  an independent error of variance d.

So learning a row is one rank-one update of w, and a prediction is the same line read the other
way. Everything here runs in NumPy or in JAX, which the caller passes as `xp`.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.rows import Field
from .features import Features
from .inputs import Coding, Inputs
from .labels import Labels, Sites
from .local import Local
from .posterior import Posterior
from .targets import TargetScale


class Neighbourhoods(NamedTuple):
    """Some queries with their neighbours. A query comes first along the second axis."""

    inputs: Inputs
    basis: Field
    gram: Field  # of the local part
    targets: Field  # of the neighbours alone, standardised
    weights: Field  # likewise; 0 for a place that holds no row


class Forecast(NamedTuple):
    """Of the standardised target at some queries."""

    mean: Field  # with a column for each output
    features: Field  # less b' features_near
    doubt: Field  # the variance that comes from w
    local: Field  # the variance of the local part, given the neighbours
    scatter: Field  # the factor on that and on the noise, for each output
    unexplained: Field  # the kernel's variance outside the dictionary's span
    inputs: Inputs


class Prediction(NamedTuple):
    """In the targets' units, with a column for each output. All but the mean are variances.

    For labels, the mean holds each class's probability.
    """

    mean: Field
    doubt: Field
    local: Field
    unexplained: Field
    gaps: Field  # what missing cells add
    noise: Field

    def variance(self, noise: bool = True) -> Field:
        latent = self.doubt + self.local + self.unexplained + self.gaps
        return latent + self.noise if noise else latent

    def calibrated(self, factor: Field) -> "Prediction":
        """A good fit to whole rows does not make a gap cost less."""
        return self.scaled(factor)._replace(gaps=self.gaps * factor.clip(1))

    def scaled(self, factor: Field) -> "Prediction":
        """With every variance multiplied."""
        return Prediction(self.mean, *(factor * part for part in self[1:]))


class Widening(NamedTuple):
    """How intervals change ahead of the latest row."""

    leads: Field  # some distances past it, and the factors on the variances that backtests found
    factors: Field
    noise_share: Field  # of the variance, which few predictions among the rows fall below

    def normal_share(self, prediction: Prediction) -> Field:
        """The share of each variance that comes from being far from the rows.

        It is a sum of many small steps, so it is normal whatever shape the noise has.
        """
        return np.maximum(1 - prediction.noise / prediction.variance() / self.noise_share, 0)


class Model(NamedTuple):
    coding: Coding
    targets: TargetScale | Labels
    features: Features
    local: Local
    posterior: Posterior
    usual_weight: Field = 1.0  # of the row that an interval is for
    usual_unexplained: Field = 0.0  # among the kept rows, where the detail accounts for it
    half_life: float | None = None  # in rows, over which evidence fades by half
    widening: Widening | None = None
    relevance: np.ndarray = np.zeros(0)  # how far each column moves the predictions

    def neighbourhoods(
        self, xp: ModuleType, inputs: Inputs, targets: Field, weights: Field, basis: Field = None
    ) -> Neighbourhoods:
        """A caller that has the rows' `basis` already may give it."""
        basis = self.features.basis(xp, inputs) if basis is None else basis
        gram = self.local.gram(xp, inputs, self.features.level_part(basis))
        return Neighbourhoods(inputs, basis, gram, targets, weights)

    def forecast(self, xp: ModuleType, near: Neighbourhoods, weights: Field = None) -> Forecast:
        """Under the posterior's mean of w, or under other `weights` for each query."""
        weights = self.posterior.weights if weights is None else weights
        fitted = near.basis @ self.features.coefficients(xp, weights)
        queries, basis = near.inputs.take(np.s_[:, 0]), near.basis[:, 0]
        unexplained = self.features.unexplained(xp, queries.X, basis)
        mean, local, scatter = fitted[:, 0], 0 * unexplained, xp.ones_like(fitted[:, 0])
        if self.local.has_neighbours:
            residuals = near.targets - fitted[:, 1:]
            kriging = self.local.krige(xp, near.gram, near.weights, residuals)
            b, local = kriging.weights[:, None], kriging.variance
            mean = mean + (b @ residuals)[:, 0]
            basis = basis - (b @ near.basis[:, 1:])[:, 0]
            scatter = self.local.scatter(kriging.misfit, (near.weights > 0).sum(1)[:, None])
        features = self.features.whitened(xp, basis)
        spread = features @ self.posterior.root.T
        doubt = xp.vecdot(spread, spread)
        return Forecast(mean, features, doubt, local, scatter, unexplained, queries)

    def prediction(self, xp: ModuleType, forecast: Forecast, latest: Field) -> Prediction:
        """Before calibration. `latest` is the time of the latest row that has been learnt."""
        # Among the rows, the detail has taken over what the dictionary leaves. Far away it has not.
        unexplained = forecast.unexplained + 1e-18
        unexplained = unexplained * (unexplained / (unexplained + self.usual_unexplained)) ** 2
        if self.local.detail is not None:
            signal = self.local.detail.shapes.sum() + 1e-30
            unexplained = unexplained * xp.minimum((forecast.local + 1e-30) / signal, 1)
        # Doubt about w comes from the noise in nearby rows, for as much as it is below that noise.
        relative = forecast.scatter / self.local.usual_scatter
        doubt = forecast.doubt[:, None]
        familiar = xp.minimum(doubt, forecast.local[:, None] + self.local.noise)
        standard = Prediction(
            forecast.mean,
            doubt + familiar * (relative - 1),
            forecast.scatter * forecast.local[:, None],
            unexplained[:, None],
            forecast.inputs.gap_variance[:, None],
            forecast.scatter * self.local.noise,
        )
        latent = standard.variance(noise=False)
        mean, factor = self.targets.restored(xp, forecast.mean, latent, standard.noise)
        if self.widening is not None:
            leads = forecast.inputs.times - latest
            factor = factor * xp.interp(leads, self.widening.leads, self.widening.factors)[:, None]
        return standard._replace(mean=mean).scaled(factor)

    def sites(self, forecast: Forecast, targets: np.ndarray) -> Sites:
        """The queries' targets as the model learns them."""
        variance = forecast.doubt + forecast.local
        return self.targets.sites(targets, forecast.mean, variance, self.local.noise)

    def differenced(self, forecast: Forecast, values: Field) -> Field:
        """g(y) - b' g(y_near), for the queries' standardised targets."""
        return values - forecast.mean + forecast.features @ self.posterior.weights

    def error_variance(self, forecast: Forecast, precisions: Field) -> Field:
        """d, for the queries."""
        return forecast.local + self.local.noise / precisions

    def precisions(self, weights: Field, inputs: Inputs) -> Field:
        """The usual row's noise variance over each row's. A gap counts as more noise."""
        return 1 / (self.usual_weight / weights + inputs.gap_variance / self.local.noise)

    def part(self, index: int) -> "Model":
        """What it has learnt of one of its outputs."""
        assert isinstance(self.targets, TargetScale)
        one = slice(index, index + 1)
        scatter = np.broadcast_to(self.local.usual_scatter, self.targets.offset.shape)[one]
        return self._replace(
            targets=self.targets.part(index),
            local=self.local._replace(usual_scatter=scatter),
            posterior=self.posterior._replace(weights=self.posterior.weights[:, one]),
        )

    def scored(self, prediction: Prediction, targets: Field, weights: Field) -> np.ndarray:
        """Columns of the means, of the variances for rows of these weights, and of the targets."""
        noise = prediction.noise * (self.usual_weight / weights[:, None])
        return self.targets.scored(prediction.mean, prediction.variance(False) + noise, targets)
