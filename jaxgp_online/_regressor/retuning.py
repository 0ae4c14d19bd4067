"""One retuning: from the reservoir and the current fit to a better fit."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

from .._bulk import absorb
from .._methods.sogp import SOGP
from .._prediction import predict
from .._state import State
from .._stream import init, update
from .._transfer import rebase
from . import search
from .reservoir import Sample
from .settings import LEAST_NOVELTY, Settings, target_variance, varies

_NOISE_FLOOR = 1e-6  # of the targets' variance
_NEGLIGIBLE_NOISE_SHARE = 1e-3
_LEAST_TUNED_ROWS = 4
_LEAST_SPARSE_ROWS = 1025
_DICTIONARY_ROWS = 2048
_EXACT_EVALUATIONS = 20
_RETRY_EVALUATIONS = 15
_SPARSE_EVALUATIONS = 40
_SPARSE_WORK = 3.5e5 * 200**2  # rows x evaluations x capacity^2, for a doubling of the stream
_STRETCHES = (1 / 100, 1 / 30, 1 / 10, 1 / 3, 1, 3)
_NOISE_SHARES = (0.01, 0.1)
_HALF_LIVES_TUNED_ON = 4
_HALF_LIVES_REPLAYED = 12


class Fit(NamedTuple):
    """A state that has learnt the targets less `offset`."""

    state: State
    offset: float


def rescale(settings: Settings, sample: Sample) -> Fit:
    """A fit from the rows' moments alone, with no search."""
    return _replay(settings.starting_model(sample), sample, float(sample.y.mean()))


def retune(
    settings: Settings, old: Fit, sample: Sample, count: int, novelty: float, drifted: bool
) -> Fit:
    """Tune on `sample`, a part of the `count` rows so far, of which the share `novelty` is new."""
    if len(sample.y) < _LEAST_TUNED_ROWS or not varies(sample.y):
        return rescale(settings, sample)
    if settings.half_life is not None:
        return _retune_fading(settings, old, sample, count)
    if len(sample.y) == count:
        return _refit(settings, old, sample, novelty, drifted)
    if settings.method == "pog":
        model = _tune_exactly(settings, old.state.model, _less(sample, old.offset))
        return Fit(rebase(old.state, model), old.offset)
    # The old fit has seen rows that the reservoir has lost, so a new one must earn its place.
    shuffled = sample.at_most(len(sample.y), settings.seed)
    held_out, rest = (
        shuffled.take(slice(len(sample.y) // 8)),
        shuffled.take(slice(len(sample.y) // 8, None)),
    )
    new = _refit(settings, old, rest, novelty, drifted)
    if _squared_error(new, held_out) >= _squared_error(old, held_out):
        return old
    return Fit(absorb(new.state, held_out.X, held_out.y - new.offset), new.offset)


def expected_error(settings: Settings, fit: Fit, sample: Sample) -> float:
    """The mean squared error to expect on rows like those that `fit` was tuned on."""
    newest = sample.in_order().take(slice(-1, None))
    if settings.half_life is not None:  # older rows have faded, so ask the model
        return float(np.asarray(predict(fit.state, newest.X, noise=True)[1])[0])
    noise = float(np.exp(jax.device_get(fit.state.model.log_noise_variance)))
    return max(noise, _squared_error(fit, sample.at_most(_DICTIONARY_ROWS, settings.seed)))


def _refit(settings: Settings, old: Fit, sample: Sample, novelty: float, drifted: bool) -> Fit:
    offset = float(sample.y.mean())
    centred = _less(sample, offset)
    if settings.method == "pog" or len(sample.y) < max(_LEAST_SPARSE_ROWS, settings.capacity + 1):
        return _replay(_tune_exactly(settings, old.state.model, centred), sample, offset)

    space = _space(settings, centred)
    states = [old.state]
    points = jax.device_get(old.state._posterior.points)
    if drifted or (points.rows[points.mask] >= 0).all():
        # The old dictionary was never optimised, or its rows were atypical: try a new one.
        model = _tune_exactly(settings, old.state.model, centred)
        some = centred.at_most(_DICTIONARY_ROWS, settings.seed)
        states.append(update(init(model, some.X.shape[1]), some.X, some.y)[0])
    scores = [search.SparseScore(space, centred, *_model_and_basis(state)) for state in states]
    score = max(scores, key=lambda score: search.value_at(score, score.start))
    affordable = _SPARSE_WORK / (len(sample.y) * max(settings.capacity, 200) ** 2)
    evaluations = max(10, int(min(2 * novelty, 1) * min(_SPARSE_EVALUATIONS, affordable)))
    model, dictionary = score.unpack(search.maximise(score, space, score.start, evaluations).vector)
    return Fit(absorb(init(model, dictionary=dictionary), centred.X, centred.y), offset)


def _retune_fading(settings: Settings, old: Fit, sample: Sample, count: int) -> Fit:
    def recent(half_lives: float, least: int) -> Sample:
        rows = max(half_lives * (settings.half_life or 0), least)
        return sample.take(sample.rows >= count - rows)

    tuned_on = recent(_HALF_LIVES_TUNED_ON, search.MOST_EXACT_ROWS)
    if not varies(tuned_on.y):
        return old
    replayed = recent(_HALF_LIVES_REPLAYED, search.MOST_EXACT_ROWS)
    covered = len(replayed.y) < len(sample.y) or len(sample.y) == count
    offset = float(tuned_on.y.mean()) if covered else old.offset
    model = _tune_exactly(settings, old.state.model, _less(tuned_on, offset))
    return _replay(model, replayed, offset) if covered else Fit(rebase(old.state, model), offset)


def _tune_exactly(settings: Settings, current: Any, sample: Sample) -> Any:
    """Search from the better of the current values and the best point of a grid."""
    space, some = _space(settings, sample), sample.at_most(search.MOST_EXACT_ROWS, settings.seed)
    score = search.exact_score(space, some)
    coarse = search.exact_score(space, some.take(slice(256)))
    fresh = max(_grid(space, some), key=lambda vector: search.value_at(coarse, vector))
    fresh = search.maximise(coarse, space, fresh, _EXACT_EVALUATIONS).vector
    start = max((space.vector(current), fresh), key=lambda vector: search.value_at(score, vector))
    best = search.maximise(score, space, start, _EXACT_EVALUATIONS)
    # A local optimum is most often too smooth, with detail taken for noise.
    for lengthscales in space.each_named("lengthscale"):
        rougher = (
            best.vector - np.log(3) * lengthscales - np.log(1.5) * space.named("noise_variance")
        )
        found = search.maximise(score, space, np.maximum(rougher, space.lower), _RETRY_EVALUATIONS)
        best = found if found.score > best.score else best
    return space.model(best.vector)


def _grid(space: search.Space, sample: Sample) -> list[np.ndarray]:
    """Starting points that keep a search from settling on "all is noise"."""
    prior = _prior(space.model(space.centre), sample.X)
    shortfall = np.log(target_variance(sample.y) / prior) if prior > 0 else 0.0
    matched = space.centre + space.named("variance") * shortfall
    noise, lengthscales = space.named("noise_variance"), space.named("lengthscale")
    vectors = [space.centre] + [
        np.where(
            noise,
            np.log(share * target_variance(sample.y)),
            matched + lengthscales * np.log(stretch),
        )
        for stretch, share in itertools.product(_STRETCHES, _NOISE_SHARES)
    ]
    return [np.clip(vector, space.lower, space.upper) for vector in vectors]


def _prior(model: Any, X: np.ndarray) -> float:
    """The typical prior variance at these inputs."""
    spaced = X[np.linspace(0, len(X) - 1, 32).astype(int)]
    return float(np.mean(jax.device_get(_diagonal(model.kernel, spaced))))


@jax.jit
def _diagonal(kernel: Any, X: Any) -> Any:
    return kernel._diagonal(X)


def _space(settings: Settings, sample: Sample) -> search.Space:
    floor = _NOISE_FLOOR * target_variance(sample.y)
    return search.Space.around(settings.starting_model(sample), floor)


def _model_and_basis(state: State) -> tuple[Any, np.ndarray]:
    model, points = jax.device_get((state.model, state._posterior.points))
    return model, points.inputs[points.mask]


def _less(sample: Sample, offset: float) -> Sample:
    return sample._replace(y=sample.y - offset)


def _replay(model: Any, sample: Sample, offset: float) -> Fit:
    X, y, _ = sample.in_order()
    if isinstance(model, SOGP):
        # Detail far below the noise would only use up the dictionary, as on a time input.
        share = _NEGLIGIBLE_NOISE_SHARE * model.noise_variance / max(_prior(model, X), 1e-300)
        model = model.replace(novelty_tol=np.clip(share, LEAST_NOVELTY, _NEGLIGIBLE_NOISE_SHARE))
    return Fit(update(init(model, X.shape[1]), X, y - offset)[0], offset)


def _squared_error(fit: Fit, sample: Sample) -> float:
    mean = np.asarray(predict(fit.state, sample.X)[0])
    return float(np.nan_to_num(np.mean((mean + fit.offset - sample.y) ** 2), nan=np.inf))
