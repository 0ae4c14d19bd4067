"""From hyperparameters and rows to a fit that has learnt them, with its errors on unseen rows."""

from typing import NamedTuple

import numpy as np

from .._base.host import on_host
from .._base.rows import Field, Rows
from .._features.encoding import Encoding, varies
from .._features.warp import Warp
from .._history.kept import are_sorted
from .._history.scoring import Errors
from .._methods import with_model
from .._methods.sogp.host import HostForecast, state_on
from .._verbs.stream import init
from ..kernels._radial import Radial
from ..kernels._units import centred, in_units_of
from .baseline import Baseline, Trend, target_variance
from .families import Family, GivenKernel, MetricRBF
from .fit import Fit
from .posterior import Posterior
from .search import Hypers, inverse_factor, pivots, whitener_of
from .settings import Settings
from .unseen import Unseen, left_out, replayed

_PIVOTED_ROWS = 2048
_NOVELTY = (1e-9, 1e-3)  # the least and the most share of the prior's variance that earns a point
_FAMILIAR = 0.99  # the share of the kept rows whose like may not displace a point
_BLURRED_CELLS = 4096
_END_POINTS = 4  # that an input needs, beside one for each lengthscale that it spans


class Problem(NamedTuple):
    """Rows as the searches take them, and the coordinates that made them so."""

    fit: Fit  # with no metric and no trend yet
    rows: Rows  # of features, with the targets over their deviation and the weights over `weight`
    plane: np.ndarray  # the standardised features, or no columns if there is to be no trend
    variance: float
    weight: float
    searches: bool

    @classmethod
    def of(cls, settings: Settings, rows: Rows, warp: Warp | None, searches: bool) -> "Problem":
        """The coordinates suit the valid ones of these rows of cells."""
        good, kernel, inputs = rows.take(rows.valid), settings.kernel, settings.inputs
        baseline = Baseline.of(good, settings.classifies)
        y = baseline.removed(good.inputs, good.targets)
        direction = np.linalg.eigh(y.T @ y)[1][:, -1]  # in which several targets vary most
        good = good._replace(targets=y @ (direction * np.copysign(1, direction[0])))
        good = good._replace(inputs=good.inputs if warp is None else warp.apply(np, good.inputs))
        is_default = kernel is None  # a user's kernel names the columns
        spare = inputs.has_grown and is_default
        encoding = Encoding.of(inputs.kinds, good, extras=is_default, spare=spare)
        # One row that stands for a long run of equal ones is not typical.
        weight = np.minimum(good.weights, np.quantile(good.weights, 0.99, method="lower")).mean()
        fit = Fit(baseline, encoding, warp, usual_weight=float(weight))
        variance = target_variance(baseline.outputs(rows.targets[rows.valid]) / baseline.scale)
        data = fit.prepared(rows, 1.0)
        data = data._replace(targets=data.targets / variance**0.5, weights=data.weights / weight)
        trends = is_default or (isinstance(kernel, Radial) and kernel.active_dims is None)
        plane = (data.inputs - encoding.means) * _inverse(encoding.deviation)
        plane = plane if searches and trends else plane[:, :0]
        return cls(fit, data, plane, variance, float(weight), searches)

    def families(self, settings: Settings) -> list[Family]:
        """Where to search. A user's kernel may have been written for other units than the rows'."""
        encoding = self.fit.encoding
        deviation = np.where(encoding.deviation, encoding.deviation, 1.0)
        if settings.kernel is None:
            return [MetricRBF(encoding.means, deviation * len(deviation) ** 0.5, self.variance)]
        with on_host():
            kernels = [centred(settings.kernel, encoding.means)]
            if self.searches:
                units = kernels[0], deviation, self.variance
                kernels = [in_units_of(*units, lengthscales=each) for each in (False, True)]
        return [GivenKernel(kernel, self.variance) for kernel in kernels]

    def weighted_as(self, trial: "Trial", cells: Rows) -> "Problem":
        """With the costs of gaps that a `trial` found."""
        weights = trial.fit.prepared(cells, trial.posterior.noise).weights / self.weight
        fit = self.fit._replace(encoding=trial.fit.encoding)
        return self._replace(fit=fit, rows=self.rows._replace(weights=weights))


class Trial(NamedTuple):
    fit: Fit
    posterior: Posterior
    rows: Rows  # prepared by the fit. It has learnt the valid ones.
    unseen: Unseen

    @classmethod
    def of(cls, fit: Fit, posterior: Posterior, cells: Rows) -> "Trial":
        """For a state that does not fade, and has learnt these rows and others."""
        rows = fit.prepared(cells, posterior.noise)
        forecast = posterior.forecast(fit.mapped(rows.inputs))
        unseen = left_out(forecast, rows.inputs[:, :0], rows, posterior.noise, ordered=True)
        return cls(fit, posterior, rows, unseen)

    @property
    def errors(self) -> Errors:
        """In the targets' units."""
        variance = self.unseen.variance + self.posterior.noise / self.rows.weights
        return Errors(self.rows.targets - self.unseen.mean, variance[:, None]).scaled(
            self.fit.baseline.scale
        )

    def means(self, X: np.ndarray) -> np.ndarray:
        means, trend = self.posterior.means(self.fit.mapped(X)), self.fit.baseline.trend
        return means if trend is None else means + trend.at(X)

    def costed(self, cells: Rows) -> "Trial":
        """With a note of how far each column moves the predictions, for when it is missing."""
        (fit, encoding), rng = (self.fit, self.fit.encoding), np.random.default_rng(0)
        width = len(encoding.kinds)
        count = np.clip(_BLURRED_CELLS // max(width, 1), 4, 256)
        some = fit.warped(np, cells.inputs[rng.choice(np.flatnonzero(cells.valid), count)])
        blurred = (encoding.blurred(some[:, :width], column, rng) for column in range(width))
        f = self.means(whole := encoding.features(some)[0])
        costs = np.array([np.mean((self.means(X) - f) ** 2) / 2 for X in blurred])
        # Where the function curves, its value at a filled gap is off by more than that spread.
        for column in np.flatnonzero(np.isnan(cells.inputs[:, :width]).any(axis=0)).tolist():
            error = np.mean((self.means(encoding.refilled(whole, column)) - f) ** 2)
            costs[column] = max(costs[column], error)
        return self._replace(fit=fit._replace(encoding=encoding._replace(costs=costs)))


def least_novelty(hypers: Hypers, X: np.ndarray) -> float:
    """Detail far below the noise would only use up the dictionary, as on a time input."""
    prior = hypers.family.diagonal(hypers.vector, X[:256])[0].mean() + 1e-300
    return float(np.clip(_NOVELTY[1] * hypers.noise / prior, *_NOVELTY))


def most_points(settings: Settings, problem: Problem, hypers: Hypers, ordered: bool) -> int:
    """A stream that moves along an input, such as time, must have room to go as far again.

    Unless they fade, points that many rows have taught do not give way to new ones.
    """
    X = problem.rows.inputs[problem.rows.valid]
    if not ordered or hypers.half_life or not (clocks := are_sorted(X)).any():
        return settings.capacity
    spans = np.ptp(X, axis=0) / hypers.family.lengthscales(hypers.vector, X.shape[1])
    span = spans[clocks].max()
    return round(settings.capacity * (_END_POINTS + span) / (_END_POINTS + 2 * span))


def choose_points(settings: Settings, problem: Problem, hypers: Hypers, most: int) -> np.ndarray:
    rng, X = np.random.default_rng(settings.seed), problem.rows.inputs[problem.rows.valid]
    X = rng.permutation(X)[: max(_PIVOTED_ROWS, 2 * settings.capacity)]
    return X[pivots(hypers, X, most, least_novelty(hypers, X), rng)]


def condition(
    settings: Settings, problem: Problem, hypers: Hypers, ordered: bool, tuned_points: Field = None
) -> Trial:
    """The dictionary's weights and the plane's slopes, by one ridge regression."""
    if (points := tuned_points) is None:
        most = most_points(settings, problem, hypers, ordered)
        points = choose_points(settings, problem, hypers, most)
    (fit, rows, plane, variance, weight, searches), (family, vector, levels, _) = problem, hypers
    size, deviation, slope = len(points), variance**0.5, np.exp(levels[1] / 2)
    whitener = whitener_of(family.gram(vector, points, points)[0])
    features = np.empty((rows.length, size + plane.shape[1]))
    for start in range(0, rows.length, 1024):
        some = slice(start, start + 1024)
        features[some, :size] = family.gram(vector, rows.inputs[some], points)[0] @ whitener.T
    features[:, size:] = slope * plane
    scale = np.sqrt(rows.valid * rows.weights / hypers.noise)[:, None]
    design, targets = scale * features, np.where(rows.valid[:, None], scale * rows.targets, 0)
    products = design.T @ design
    root = inverse_factor(products + np.diag(1 + 1e-14 * products.diagonal()))
    weights = root.T @ (root @ (design.T @ targets))

    metric, kernel = family.build(vector)
    fit, X, y = fit._replace(metric=metric), rows.inputs, deviation * rows.targets
    if plane.shape[1]:
        slopes = deviation * slope * _inverse(fit.encoding.deviation)[:, None] * weights[size:]
        trend = Trend(slopes, fit.encoding.means, X[rows.valid].min(0), X[rows.valid].max(0))
        fit, y = fit._replace(baseline=fit.baseline._replace(trend=trend)), y - trend.at(X)
    rows = rows._replace(targets=y, weights=rows.weights * weight)
    noise, novelty = hypers.noise * variance * weight, least_novelty(hypers, X[rows.valid])
    model = settings.model(kernel, noise, settings.given_half_life or hypers.half_life, novelty)
    own, whitener = features[:, :size], whitener / deviation
    if settings.method == "pog" or hypers.half_life:
        if tuned_points is None:
            with on_host():
                empty = init(model, X.shape[1], num_outputs=y.shape[1] if y.shape[1] > 1 else None)
        else:  # closed meanwhile, since a point that has learnt nothing yet would be swapped out
            prior = 0 * weights[:size], whitener, whitener
            empty = state_on(model.replace(novelty_tol=1.0), fit.mapped(points), *prior, count=0)
        posterior, unseen = replayed(Posterior(empty), rows._replace(inputs=fit.mapped(X)))
        return Trial(fit, Posterior(with_model(posterior.state, model)), rows, unseen)

    parts = whitener.T @ weights[:size], whitener, root[:size, :size] @ whitener
    priors = family.diagonal(vector, X)[0]
    unexplained = np.maximum(priors - np.vecdot(own, own), 0)
    if searches and size == settings.capacity:
        # A swap knows nothing of earlier rows, so among them it undoes what was chosen for all.
        familiar = np.quantile((unexplained / (priors + 1e-300))[rows.valid], _FAMILIAR)
        model = settings.model(kernel, noise, None, max(novelty, float(familiar)))
    state = state_on(model, fit.mapped(points), *parts, count=rows.valid.sum())
    uncertain = np.matmul(features, deviation * root.T, out=design)
    forecast = HostForecast(deviation * own @ weights[:size], variance * unexplained, uncertain)
    tilts = features[:, size:] @ (deviation * root[size:, size:].T)
    unseen = left_out(forecast, tilts, rows, noise, ordered=ordered)
    # The state takes the plane as known, so the calibration must make up for the doubt in it.
    doubt = np.vecdot(uncertain[:, size:], uncertain[:, size:]) / (forecast.variance + 1e-300)
    return Trial(
        fit, Posterior(state), rows, unseen._replace(variance=unseen.variance * (1 - doubt))
    )


def can_be_searched(rows: Rows) -> bool:
    """It takes a row for each of level, size, lengthscale and noise."""
    return rows.valid.sum() >= 4 and bool(varies(rows.targets[rows.valid]).any())


def _inverse(deviation: np.ndarray) -> np.ndarray:
    return 1 / np.where(deviation, deviation, np.inf)
