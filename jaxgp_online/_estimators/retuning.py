"""One retuning: from the reservoir and the current fit to a better fit."""

from typing import NamedTuple

import jax
import numpy as np

from .._base.control import compiled
from .._base.rows import Rows
from .._methods import SOGP, Method, State, points_of
from .._tuning import search
from .._tuning.reservoir import Reservoir, in_order, random_subset
from .._verbs.bulk import absorb
from .._verbs.prediction import predict
from .._verbs.stream import init, stream
from .._verbs.transfer import rebase
from .settings import LEAST_NOVELTY, Settings, varies

_LEAST_TUNED_ROWS = 4  # one for each of level, size, lengthscale and noise
_EXACT_ROWS = 512  # an evaluation on twice as many costs as much as a sparse one on thousands
_DICTIONARY_ROWS = 2048  # after which swaps are rare
_SPARSE_EVALUATIONS = (10, 40)  # the fewest and the most
_SPARSE_WORK = 3.5e5 * 200**2  # rows x evaluations x capacity^2, for a doubling of the stream
_NEGLIGIBLE_NOISE_SHARE = 1e-3
_HALF_LIVES_TUNED_ON, _HALF_LIVES_REPLAYED = 4, 12  # older rows say little, and then nothing

_prior_variance = compiled(Method.prior_variance)


class Fit(NamedTuple):
    """A state that has learnt the targets less `offset`."""

    state: State
    offset: float


def less(rows: Rows, offset: float) -> Rows:
    return rows._replace(targets=rows.targets - offset)


def rescale(settings: Settings, rows: Rows) -> Fit:
    """A fit from the rows' moments alone, with no search."""
    return _replay(settings.starting_model(rows), rows, float(rows.targets.mean()))


def retune(
    settings: Settings, old: Fit, reservoir: Reservoir, novelty: float, drifted: bool
) -> Fit:
    """Tune on the reservoir of a stream of which the share `novelty` is new."""
    rows, seen, size = reservoir.kept(), int(reservoir.offered), reservoir.rows.length
    if rows.length < _LEAST_TUNED_ROWS or not varies(rows.targets):
        return rescale(settings, rows)
    if settings.half_life is not None:
        return _retune_fading(settings, old, rows, seen)
    if rows.length == seen:
        return _refit(settings, old, rows, size, novelty, drifted)
    if settings.method == "pog":
        return Fit(rebase(old.state, _tune_exactly(settings, old, rows, old.offset)), old.offset)
    # The old fit has seen rows that the reservoir has lost, so a new one must earn its place.
    rows = random_subset(rows, size, settings.seed)
    held_out, rest = rows.take(slice(size // 8)), rows.take(slice(size // 8, None))
    new = _refit(settings, old, rest, size, novelty, drifted)
    if _squared_error(new, held_out) >= _squared_error(old, held_out):
        return old
    return Fit(absorb(new.state, held_out.inputs, held_out.targets - new.offset), new.offset)


def expected_error(settings: Settings, fit: Fit, rows: Rows) -> float:
    """The mean squared error to expect on rows like those that `fit` was tuned on."""
    if settings.half_life is not None:  # older rows have faded, so ask the model
        return float(np.asarray(predict(fit.state, in_order(rows).inputs[-1:], noise=True)[1])[0])
    noise = float(np.exp(jax.device_get(fit.state.model.log_noise_variance)))
    return max(noise, _squared_error(fit, random_subset(rows, _DICTIONARY_ROWS, settings.seed)))


def _refit(
    settings: Settings, old: Fit, rows: Rows, size: int, novelty: float, drifted: bool
) -> Fit:
    offset = float(rows.targets.mean())
    if settings.method == "pog" or rows.length <= max(2 * _EXACT_ROWS, settings.capacity):
        return _replay(_tune_exactly(settings, old, rows, offset), rows, offset)
    centred, starts, points = less(rows, offset), [old.state], jax.device_get(points_of(old.state))
    if drifted or (points.numbers[points.mask] >= 0).all():
        # The old dictionary was never optimised, or its rows were atypical: try a new one.
        empty = init(_tune_exactly(settings, old, rows, offset), old.state.num_features)
        starts.append(stream(empty, random_subset(centred, _DICTIONARY_ROWS, settings.seed))[0])
    fewest, most = _SPARSE_EVALUATIONS
    affordable = _SPARSE_WORK / (rows.length * max(settings.capacity, 200) ** 2)
    evaluations = max(fewest, int((1 if drifted else min(2 * novelty, 1)) * min(most, affordable)))
    space = settings.space(rows)
    model, dictionary = search.tune_sparsely(space, starts, centred.padded(size), evaluations)
    return Fit(absorb(init(model, dictionary=dictionary), centred.inputs, centred.targets), offset)


def _retune_fading(settings: Settings, old: Fit, rows: Rows, seen: int) -> Fit:
    def recent(half_lives: float) -> Rows:
        span = max(half_lives * (settings.half_life or 0), _EXACT_ROWS)
        return rows.take(rows.numbers >= seen - span)

    tuned_on, replayed = recent(_HALF_LIVES_TUNED_ON), recent(_HALF_LIVES_REPLAYED)
    if not varies(tuned_on.targets):
        return old
    covered = replayed.length < rows.length or rows.length == seen
    offset = float(tuned_on.targets.mean()) if covered else old.offset
    model = _tune_exactly(settings, old, tuned_on, offset)
    return _replay(model, replayed, offset) if covered else Fit(rebase(old.state, model), offset)


def _tune_exactly(settings: Settings, old: Fit, rows: Rows, offset: float) -> Method:
    some = random_subset(less(rows, offset), _EXACT_ROWS, settings.seed)
    return search.tune_exactly(settings.space(rows), old.state.model, some)


def _replay(model: Method, rows: Rows, offset: float) -> Fit:
    rows = in_order(rows)
    if isinstance(model, SOGP):
        # Detail far below the noise would only use up the dictionary, as on a time input.
        typical = rows.inputs[np.linspace(0, rows.length - 1, 32).astype(int)]
        prior = max(np.mean(np.asarray(_prior_variance(model, typical))), 1e-300)
        share = _NEGLIGIBLE_NOISE_SHARE * model.noise_variance / prior
        model = model.replace(novelty_tol=np.clip(share, LEAST_NOVELTY, _NEGLIGIBLE_NOISE_SHARE))
    return Fit(stream(init(model, rows.inputs.shape[1]), less(rows, offset))[0], offset)


def _squared_error(fit: Fit, rows: Rows) -> float:
    mean = np.asarray(predict(fit.state, rows.inputs)[0])
    return float(np.nan_to_num(np.mean((mean + fit.offset - rows.targets) ** 2), nan=np.inf))
