"""Tuning the neighbours' correction, and deciding whether it earns its place."""

import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from .._base.control import recomputed
from .._base.rows import Field, Rows
from .._methods import SOGP, points_of
from .._tuning.search import descend, empty_on
from .._verbs.stream import stream
from . import examples
from .baseline import target_variance
from .examples import Examples
from .fit import Errors, Fit, by_output, left_out
from .forgetting import cannot_follow
from .index import Index
from .kept import clocks
from .monitor import calibrated
from .neighbours import Correction, Moments, Neighbourhoods, uncorrected, with_numbers
from .retuning import IN_TURN_ROWS, Trial, absorbed
from .screening import lengthscales
from .settings import AUTO, Settings

LEAST_ROWS = 384  # on fewer, chance decides whether it helps
_USUAL_COUNT = 32
_SCREENED_ROWS, _TUNED_ROWS, _CHECKED_ROWS, _NEWEST_ROWS = 384, 1280, 1024, 32
# The neighbours depend on the lengthscales, so each round looks anew. The last needs most rows.
_ROUND_ROWS, _EVALUATIONS = (512, _TUNED_ROWS), 8
_PRIOR_WEIGHT = 0.5  # on the square of each log's move
_PRIOR_ROWS = 4.0 ** np.arange(4, -4, -1)
_CLEAR_SHARE, _CLEAR_DENSITY, _CLEAR_ERRORS = 0.02, 0.03, 1.0  # the last in standard errors
_NEGLIGIBLE_SHARE = 1e-5  # of the targets' variance, which is not worth a rougher prediction
_PROMISE = 0.005  # the share of the error that a start must save, to be worth tuning
_LEAST_NOISE_SHARE = 0.02  # of the mean squared error
_VARIANCE_FLOOR = 0.25  # of the same, in the search
_LEAST_GAP = 128  # rows, over which those of a series are taken to forget each other
_TIME_STEPS = 30  # in a first guess at the lengthscale of time

Source = Callable[[np.ndarray, np.ndarray], Examples]  # from the rates and the chosen rows


class Corrected(NamedTuple):
    """A correction, and its errors on some rows, oldest first."""

    correction: Correction
    chosen: np.ndarray  # among the trial's valid rows
    errors: Errors
    variance: np.ndarray  # at a weight of 1, since a row's own weight may tell of its target


def neighbour_count(settings: Settings) -> int:
    return _USUAL_COUNT if settings.n_neighbors == AUTO else int(settings.n_neighbors)


def tune_correction(settings: Settings, trial: Trial) -> Corrected | None:
    """It may correct the mean, or only the noise, or `None` if neither is clearly better."""
    rows, count = trial.rows.take(trial.rows.valid), neighbour_count(settings)
    is_auto = settings.n_neighbors == AUTO
    if not count or rows.length < (LEAST_ROWS * 7 // 8 if is_auto else 2 * count + 2):
        return None
    source, tuned, checked = _source(trial, rows, count, np.random.default_rng(settings.seed))
    levels = np.mean(
        trial.errors.residual[trial.is_fair] ** 2 * trial.rows.weights[trial.is_fair, None], 0
    )
    if not levels.any():
        return None
    levels = np.sqrt(np.maximum(levels, 1e-4 * levels.max()))
    few = tuned if trial.before else tuned[:: max(len(tuned) // _SCREENED_ROWS, 1)]
    starts = list(_starts(trial, rows, levels, source, few))
    _, correction, sample = min(starts, key=lambda start: start[0])
    least, noise = _NEGLIGIBLE_SHARE * _variance_of(trial.fit, rows), trial.fit.noise
    if not is_auto or _gain(correction, sample).mean() > max(least, _PROMISE * np.mean(levels**2)):
        correction = _climbed(correction, source, tuned)
        sample = source(correction.rates, checked)
        gain, before = _gain(correction, sample), np.mean(sample.weights * sample.plain_residual**2)
        if not is_auto or _is_clear(gain, max(_CLEAR_SHARE * before, least)):
            left = (before - gain.mean()) / np.mean(levels**2)
            correction = correction._replace(least_noise=np.asarray(_LEAST_NOISE_SHARE * left))
            return _with_prior_rows(correction, sample, checked)
    # The noise may still vary, also along inputs that the mean ignores.
    usual = starts[0][1].rates
    options = []
    for rates in (usual, _even_rates(trial.fit, usual)):
        sample, zero = source(rates, checked), np.zeros(())
        only_noise = Correction(
            rates, np.zeros(3), zero + 1, zero + 1, levels, zero, _usual_variance(sample)
        )
        option = _with_prior_rows(only_noise, sample, checked)
        plain = Errors(sample.plain_residual, sample.near.variance + noise / sample.weights)
        gain = _surprisal(plain, heavy_tails=True) - _surprisal(option.errors, heavy_tails=True)
        if _is_clear(gain, _CLEAR_DENSITY) and np.mean(plain.residual**2) > least:
            options.append((gain.mean(), option))
    return max(options, key=lambda option: option[0])[1] if options else None


def errors_of(correction: Correction, sample: Examples) -> Errors:
    moments = correction.apply(np, sample.near)
    return Errors(sample.targets - moments.mean, moments.variance(sample.weights))


def _usual_variance(sample: Examples) -> np.ndarray:
    return np.asarray(3 * np.quantile(sample.near.variance, 0.95))


def _even_rates(fit: Fit, usual: np.ndarray) -> np.ndarray:
    deviation = fit.encoding.deviation
    return np.append(1 / np.where(deviation, deviation, np.inf), usual[-1])


def _variance_of(fit: Fit, rows: Rows) -> float:
    """Of the targets with their trend, in the fit's units."""
    return target_variance(
        fit.baseline.restored(rows.inputs, by_output(rows.targets)) / fit.baseline.scale
    )


def _source(
    trial: Trial, rows: Rows, count: int, rng: np.random.Generator
) -> tuple[Source, np.ndarray, np.ndarray]:
    """A way to make examples, the rows to tune on, and the rows to check on."""
    if trial.before is not None:
        start = max(rows.length - IN_TURN_ROWS, 0)
        chosen = np.arange(max(start, count, rows.length // 4), rows.length)
        state = stream(trial.before, rows.take(slice(start, chosen[0])))[0]

        @functools.lru_cache(maxsize=1)
        def cached(rates: tuple) -> Examples:
            index = Index(rows, np.array(rates))
            return examples.in_turn(index, chosen, count, state, rows.take(chosen))

        return lambda rates, _: cached(tuple(rates)), chosen, chosen
    state, start = trial.fit.state, max(count, rows.length // 4)
    is_fair = trial.is_fair[trial.rows.valid]
    if isinstance(state.model, SOGP) and cannot_follow(trial.fit, rows):
        # The next rows will lie beyond a full dictionary's reach, so the examples must too.
        start = max(count, rows.length - min(rows.length // 3, _CHECKED_ROWS + _TUNED_ROWS))
        rows = rows._replace(valid=np.arange(rows.length) < start)
        state = absorbed(empty_on(state.model, points_of(state)), rows)
    forecasts = left_out(state, rows)
    gap = rows.length if clocks(rows.inputs).size else max(rows.length // 8, _LEAST_GAP)

    def source(rates: np.ndarray, chosen: np.ndarray) -> Examples:
        index = Index(rows, rates)
        return examples.from_left_out(index, chosen, count, forecasts, trial.fit.noise, gap)

    later = rng.permutation(np.arange(start, rows.length))
    later = later[np.argsort(~is_fair[later], kind="stable")]
    newest = np.arange(max(start, rows.length - _NEWEST_ROWS), rows.length)
    checked = np.union1d(later[: _CHECKED_ROWS - _NEWEST_ROWS], newest)
    tuned = later[: _CHECKED_ROWS + _TUNED_ROWS][-_TUNED_ROWS:]
    if 2 * is_fair[tuned].sum() < len(tuned):  # those were held out, and should stay so
        tuned = tuned[~is_fair[tuned]]
    return source, tuned, checked


def _starts(
    trial: Trial, rows: Rows, levels: np.ndarray, source: Source, chosen: np.ndarray
) -> Iterator[tuple[float, Correction, Examples]]:
    """The dictionary's own lengthscales, and where there is a clock, time above all."""
    half_life = trial.fit.half_life
    usual = np.append(2 / lengthscales(trial.fit), 1 / half_life if half_life else 0)
    # Each metric and mix of shapes has variants: the variance, the noise and the trust.
    metrics = [(usual, np.full(3, 1 / 3), [(0.7, 0.3, 1.0), (0.15, 0.85, 1.0)])]
    points = with_numbers(rows.inputs, rows.numbers)
    for clock in [clock for clock in clocks(points) if usual[clock]][:1]:
        timed, whole = (
            np.minimum(usual, _even_rates(trial.fit, usual)) / 10,
            np.mean(by_output(rows.targets) ** 2 / levels**2),
        )
        timed[-1] = usual[-1]
        timed[clock] = 1 / (_TIME_STEPS * np.median(np.abs(np.diff(points[:, clock]))))
        metrics.append((timed, np.array([0.8, 0.1, 0.1]), [(0.9, 0.1, 1.0), (whole, 0.03, 0.0)]))
    for rates, shares, variants in metrics:
        sample = source(rates, chosen)
        for (variance, noise, trust), sharpness in ((v, s) for v in variants for s in (1, 3)):
            unit = np.median(rows.weights)
            values = shares * variance / unit, noise, trust, levels, 4.0, _usual_variance(sample)
            start = Correction(rates * sharpness, *map(np.asarray, values))
            yield float(_misfit(np, start.apply(np, sample.near), sample, 1.0)), start, sample


def _climbed(start: Correction, source: Source, chosen: np.ndarray) -> Correction:
    correction, vector = start, np.zeros(len(start.rates) + 5)
    for rows in _ROUND_ROWS:
        sample = source(correction.rates, chosen[-rows:])
        counts = (np.arange(_TUNED_ROWS) < len(sample.targets))[:, None] * 1.0
        sample = jax.tree.map(lambda a: np.resize(a, (_TUNED_ROWS, *a.shape[1:])), sample)
        loss = Partial(_loss, *jax.device_put((start, sample, counts)))
        vector = np.asarray(descend(loss, vector, _EVALUATIONS)[1])
        correction = _moved(np, start, vector)
    return correction


def _moved(xp: ModuleType, start: Correction, vector: Field) -> Correction:
    factors = xp.exp(vector)
    # Old rows must fade as the half-life says, even if nothing has changed so far.
    least = np.append(np.zeros(len(start.rates) - 1), 0.5)
    return start._replace(
        rates=start.rates * xp.maximum(factors[:-5], least),
        shapes=start.shapes * factors[-5:-2] ** 2,
        noise=start.noise * factors[-2] ** 2,
        trust=start.trust + vector[-1] / 4,
    )


def _loss(start: Correction, sample: Examples, counts: Array, vector: Array, _: Array) -> Array:
    correction = _moved(jnp, start, vector)

    def skipped(near: Neighbourhoods) -> Moments:
        return uncorrected(near.fitted[0], 0.0, 1.0)

    def apply(item: tuple[Array, Neighbourhoods]) -> Moments:
        return lax.cond(item[0], functools.partial(correction.apply, jnp), skipped, item[1])

    # One neighbourhood at a time stays in the cache, which more than pays for doing it twice.
    moments = lax.map(recomputed(apply), (counts[:, 0] > 0, sample.near))
    return counts.sum() * _misfit(jnp, moments, sample, counts) + _PRIOR_WEIGHT * vector @ vector


def _misfit(xp: ModuleType, moments: Moments, sample: Examples, counts: Field) -> Field:
    """Mostly the squared error. The density settles what that leaves open."""
    shares = counts * xp.ones_like(sample.weights)
    shares, squared = shares / shares.sum(), (sample.targets - moments.mean) ** 2
    # Otherwise rows that can be predicted exactly, such as a pile of zeros, would outvote the rest.
    floor = _VARIANCE_FLOOR * (shares * squared).sum(axis=0) + 1e-300
    variance = moments.variance(sample.weights) + floor
    error = (shares * sample.weights * squared).sum(axis=0)
    density = (shares * (xp.log(variance) + 5 * xp.log1p(squared / variance / 4))).sum(axis=0)
    return xp.log(error.mean() + 1e-300) / 2 + density.mean() / 8


def _gain(correction: Correction, sample: Examples) -> np.ndarray:
    saved = sample.plain_residual**2 - errors_of(correction, sample).residual ** 2
    return np.mean(sample.weights * saved, axis=1)


def _is_clear(gains: np.ndarray, least: float) -> bool:
    return bool(gains.mean() > max(least, _CLEAR_ERRORS * gains.std() / len(gains) ** 0.5))


def _surprisal(errors: Errors, heavy_tails: bool = False) -> np.ndarray:
    """Each row's negative log density, once calibrated."""
    variance = errors.variance * calibrated(errors.scores)
    scores = errors.residual**2 / variance
    return np.mean(np.log(variance) + (np.minimum(scores, 25) if heavy_tails else scores), 1) / 2


def _with_prior_rows(correction: Correction, sample: Examples, chosen: np.ndarray) -> Corrected:
    """The most that cost nothing. The variance is a weighted mean of its two extremes."""
    count = sample.near.weights.shape[1]
    (residual, local), (_, usual) = (
        errors_of(correction._replace(prior_rows=rows), sample) for rows in (0.0, 1e12)
    )
    options = [Errors(residual, (count * local + n * usual) / (count + n)) for n in _PRIOR_ROWS]
    losses = np.array([_surprisal(errors).mean() for errors in options])
    # Kriging can be very sure and very wrong, too rarely for these rows to show, so it pays more.
    best = np.argmax(losses < losses.min() + (0.01 if correction.shapes.any() else 0.002))
    correction = correction._replace(prior_rows=np.asarray(_PRIOR_ROWS[best]))
    return Corrected(
        correction, chosen, options[best], correction.apply(np, sample.near).variance()
    )
