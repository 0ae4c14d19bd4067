"""One retuning: from the kept rows, and perhaps the current fit, to a better fit."""

from typing import NamedTuple

import jax
import numpy as np

from .._base.control import compiled
from .._base.parameters import same_form
from .._base.rows import Rows
from .._features.encoding import Encoding, varies
from .._methods import SOGP, Method, State, points_of, with_model
from .._tuning import search
from .._tuning.reservoir import random_subset
from .._tuning.space import shifted
from .._verbs.bulk import absorb
from .._verbs.stream import init, stream
from .._verbs.transfer import rebase
from ..kernels._radial import Radial
from .baseline import Baseline, target_variance
from .fit import Errors, Fit, by_output, left_out, means, prepared, streamed
from .monitor import RECORDED_ROWS
from .settings import LEAST_NOVELTY, Settings

EXACT_ROWS = 512  # an evaluation on twice as many costs as much as a sparse one on thousands
IN_TURN_ROWS = 512  # the newest, on which a fit that fades can be tried row by row
UNORDERED_ROWS = 64  # up to which the order of the rows makes no difference
ENDLESS = 1e9  # a half-life that stands for none, but runs the same compiled code as any other
_LEAST_TUNED_ROWS = 4  # one for each of level, size, lengthscale and noise
_ROWS_PER_FEATURE = 16  # below which lengthscales overfit, and rows are held out to show it
_DICTIONARY_ROWS = 2048  # after which swaps are rare
_SPARSE_EVALUATIONS = (6, 30)  # the fewest and the most
_SPARSE_WORK = 1.2e5 * 200**2  # rows x evaluations x capacity^2, for a doubling of the stream
_NEGLIGIBLE_NOISE_SHARE = 1e-3
_HALF_LIVES_TUNED_ON, _HALF_LIVES_REPLAYED = 4, 12  # older rows say little, and then nothing
_BLURRED_CELLS = 4096
_NO_SKILL, _LITTLE_SKILL = 0.9, 0.5  # shares of the targets' variance that are left unexplained

_prior_variance = compiled(Method.prior_variance)


class Occasion(NamedTuple):
    """Why a tuning is made, and so how hard it should try."""

    old: Fit | None  # None if the result must depend on the rows alone
    size: int  # the most rows that are kept
    is_whole: bool  # whether the kept rows are all that the stream has had
    novelty: float = 1.0  # the share of the stream that is new
    drifted: bool = False
    searches: bool = True
    noise: float = np.inf  # of a first try, if there is no old fit


class Trial(NamedTuple):
    """A fit, and how it predicts the rows that it was made from."""

    fit: Fit
    rows: Rows  # prepared; it has learnt the valid ones
    errors: Errors
    is_fair: np.ndarray  # which errors are of rows that the search did not see, if any are
    before: State | None = None  # if it fades: the state before the newest `IN_TURN_ROWS`

    @property
    def error(self) -> float:
        squared = self.errors.residual[self.is_fair] ** 2 * self.rows.weights[self.is_fair, None]
        return float(np.nan_to_num(squared.mean(), nan=np.inf))


def replayed_rows(rows: Rows, half_life: float | None) -> Rows:
    """Those that still count, with enough before them to judge the newest by."""
    if half_life is None:
        return rows
    return _newest(rows, max(_HALF_LIVES_REPLAYED * half_life, RECORDED_ROWS + EXACT_ROWS))


def refit(settings: Settings, rows: Rows, occasion: Occasion) -> Trial:
    """Tune on the valid ones of these rows of cells, which are oldest first."""
    old, half_life = occasion.old, settings.half_life
    tuned_on = rows.take(rows.valid)
    if half_life is not None:
        tuned_on = _newest(tuned_on, max(_HALF_LIVES_TUNED_ON * half_life, EXACT_ROWS))
    searches = occasion.searches and tuned_on.length >= _LEAST_TUNED_ROWS
    searches &= bool(varies(by_output(tuned_on.targets)).any())
    # A state that has seen rows which are no longer kept, and cannot do without them, is moved.
    needs_lost_rows = half_life is None or rows.length >= settings.reservoir_size
    if (
        old
        and not occasion.is_whole
        and needs_lost_rows
        and (half_life or settings.method == "pog")
    ):
        data = old.prepared(tuned_on)
        model = _tune_exactly(settings, old.state.model, data) if searches else old.state.model
        return _judged(old._replace(state=rebase(old.state, model)), old.prepared(rows))
    baseline, encoding = _coordinates(settings, tuned_on, occasion._replace(searches=searches))
    data = prepared(rows, baseline, encoding, old.noise if old else 1.0)
    sample = data.take(np.isin(data.numbers, tuned_on.numbers))

    def replay(model: Method, held: np.ndarray | None = None) -> Trial:
        return _replay(Fit(_start(model, sample), baseline, encoding), data, settings.seed, held)

    def best_of(trials: list[Trial]) -> Trial:
        best = min(trials, key=_in_target_units)
        chance = target_variance(sample.targets) * np.mean(baseline.scale**2)
        if _error_on_all(best) > _LITTLE_SKILL * chance:
            # A search can fit a spike to each large target, or each member of a rare class.
            best = min(best, replay(_smoother(start), held), key=_error_on_all)
        if baseline.trend and occasion.old is None and np.isinf(occasion.noise):
            again = occasion._replace(noise=best.fit.noise)
            if not _coordinates(settings, tuned_on, again)[0].trend:
                return refit(settings, rows, again)
        return _with_costs(best, tuned_on)

    start = settings.starting_model(sample)
    if not searches:
        return _with_costs(replay(start), tuned_on)
    if old and not (same_form(old.state.model.kernel, start.kernel) and _alike(old, baseline)):
        old = None
    held = np.zeros(rows.length, bool)
    is_large = sample.length > EXACT_ROWS and half_life is None
    if is_large or UNORDERED_ROWS < sample.length < _ROWS_PER_FEATURE * len(encoding.means):
        held = _held_out(data.numbers)
        sample = sample.take(~_held_out(sample.numbers))
    current = settings.model(old.state.model.kernel, old.noise) if old else start
    starts = [old.state] if old and old.half_life is None else []
    is_sparse = is_large and settings.method == "sogp"
    is_stuck = old is not None and old.noise > _NO_SKILL * target_variance(sample.targets)
    if half_life is not None:
        is_settled = old is not None and not occasion.drifted and not is_stuck
        # Faded rows say so little that a search from afar often ends far too smooth.
        unfaded = [] if is_settled else [_tune_unfaded(settings, current, sample)]
        models = (_tune_exactly(settings, m, sample, restarts=False) for m in [current, *unfaded])
        return best_of([replay(model, held) for model in models])
    if not (is_sparse and starts) or occasion.drifted or is_stuck:
        current = _tune_exactly(settings, current, sample, roughly=is_sparse)
    trials = [] if is_sparse else [replay(current, held)]
    if not is_sparse and not _is_undersized(trials[0]):
        return best_of(trials)
    if settings.method == "pog":  # it will predict from no more rows than its capacity
        few = random_subset(sample, settings.capacity, settings.seed)
        trials.append(replay(_tune_exactly(settings, current, few), held))
    else:
        state = _tune_sparsely(settings, current, starts, sample, occasion)
        trials.append(_judged(Fit(absorbed(state, data), baseline, encoding), data, held))
        if old and not occasion.is_whole:  # it has seen more rows, so a new fit must earn its place
            trials.append(_judged(old, old.prepared(rows), held))
    return best_of(trials)


def _smoother(start: Method) -> Method:
    """A model that takes most of each target for noise, and averages over a wide region."""
    for name, factor in (("lengthscale", 0.5), ("variance", 0.3), ("noise_variance", 10)):
        start = shifted(start, name, np.log(factor))
    return jax.device_get(start)


def _error_on_all(trial: Trial) -> float:
    return _in_target_units(trial._replace(is_fair=trial.rows.valid))


def _in_target_units(trial: Trial) -> float:
    return trial.error * np.mean(trial.fit.baseline.scale**2)


def _newest(rows: Rows, span: float) -> Rows:
    return rows.take(rows.numbers > rows.numbers[-1] - span)


def _held_out(numbers: np.ndarray) -> np.ndarray:
    """An eighth of the rows, the same at every tuning and in step with no cycle."""
    return numbers * (5**0.5 - 1) / 2 % 1 < 1 / 8


def _alike(old: Fit, baseline: Baseline) -> bool:
    same_trend = (old.baseline.trend is None) == (baseline.trend is None)
    return same_trend and len(old.baseline.offset) == len(baseline.offset)


def _coordinates(settings: Settings, rows: Rows, occasion: Occasion) -> tuple[Baseline, Encoding]:
    old, searches = occasion.old, occasion.searches
    if rows.length <= UNORDERED_ROWS:
        rows = rows.take(_canonical_order(rows, settings.seed))
    baseline, inputs = Baseline.of(rows, settings.classifies), settings.inputs
    is_default = settings.kernel is None  # a user's kernel names the columns
    y = baseline.scaled(rows.targets)
    direction = np.linalg.eigh(y.T @ y)[1][:, -1]  # in which several targets vary most
    summary = rows._replace(targets=y @ (direction * np.copysign(1, direction[0])))
    spare = inputs.has_grown and is_default
    encoding = Encoding.of(inputs.kinds, summary, extras=is_default, spare=spare)
    if old is not None and len(old.encoding.costs) == len(encoding.costs):
        encoding = encoding._replace(costs=old.encoding.costs)
    is_plain = isinstance(kernel := settings.kernel, Radial) and kernel.active_dims is None
    if searches and (is_default or is_plain) and not settings.classifies:
        if rows.length > UNORDERED_ROWS:
            rows = rows.take(~_held_out(rows.numbers))
        X, noise = (
            encoding.features(rows.inputs, rows.numbers)[0],
            old.noise if old else occasion.noise,
        )
        baseline = baseline.with_trend(encoding, rows._replace(inputs=X), noise)
    return baseline, encoding


def _with_costs(trial: Trial, rows: Rows) -> Trial:
    """Note how far each column moves the predictions, for when it is missing."""
    state, baseline, encoding = trial.fit
    width, rng = len(encoding.kinds), np.random.default_rng(0)
    count = np.clip(_BLURRED_CELLS // max(width, 1), 4, 256)
    cells = rows.inputs[rng.integers(rows.length, size=count), :width]
    blurred = (encoding.blurred(cells, column, rng) for column in range(width))
    X = np.concatenate([encoding.features(cells)[0], *blurred])
    f = (baseline.restored(X, means(state, X)) / baseline.scale).reshape(width + 1, -1)
    costs = np.mean((f[1:] - f[0]) ** 2, axis=1) / 2
    return trial._replace(fit=trial.fit._replace(encoding=encoding._replace(costs=costs)))


def _tune_exactly(settings: Settings, current: Method, rows: Rows, **options: bool) -> Method:
    if rows.length <= UNORDERED_ROWS:
        rows = rows.take(_canonical_order(rows, settings.seed))
    some = random_subset(rows, EXACT_ROWS, settings.seed)
    return search.tune_exactly(settings.spaces(rows), current, some, **options)


def _tune_unfaded(settings: Settings, current: Method, rows: Rows) -> Method:
    endless = settings._replace(half_life=ENDLESS)
    best = _tune_exactly(endless, endless.model(current.kernel, current.noise_variance), rows)
    return settings.model(best.kernel, best.noise_variance)


def _tune_sparsely(
    settings: Settings, current: Method, starts: list[State], rows: Rows, occasion: Occasion
) -> State:
    """A state on a tuned dictionary, before any row."""
    points = [jax.device_get(points_of(start)) for start in starts]
    if occasion.drifted or not any((each.numbers[each.mask] < 0).any() for each in points):
        # The old dictionary was never optimised, or its rows were atypical: try a new one.
        some = random_subset(rows, _DICTIONARY_ROWS, settings.seed)
        # The exact optimum may be rougher than a dictionary can follow, so a smooth start competes.
        models = current, settings.starting_model(rows)
        starts = [*starts, *(_filled(model, some) for model in models)]
    fewest, most = _SPARSE_EVALUATIONS
    affordable = _SPARSE_WORK / (rows.length * max(settings.capacity, 200) ** 2)
    effort = 1 if occasion.drifted else min(2 * occasion.novelty, 1)
    evaluations = max(fewest, int(effort * min(most, affordable)))
    space = search.nearest_space(settings.spaces(rows), current)
    return search.tune_sparsely(space, starts, rows.padded(occasion.size), evaluations)


def absorbed(state: State, rows: Rows) -> State:
    rows = rows.take(rows.valid)
    weights = rows.weights if (rows.weights != 1).any() else None
    return absorb(state, rows.inputs, rows.targets, weights)


def _filled(model: Method, rows: Rows) -> State:
    """A dictionary for `model`, which takes what that cannot express for noise."""
    state = stream(_start(model, rows), rows)[0]
    error = np.mean(left_out(state, rows).errors.residual ** 2 * rows.weights[:, None])
    noisier = state.model.replace(noise_variance=np.fmax(model.noise_variance, error))
    return with_model(state, noisier)


def _is_undersized(trial: Trial) -> bool:
    """Whether the dictionary is full, and predicts far worse than the exact GP would have."""
    has_more_rows = trial.rows.valid.sum() > max(trial.fit.state.model.capacity, UNORDERED_ROWS)
    return trial.fit.room == 0 and has_more_rows and trial.error > 3 * trial.fit.noise


def _outputs_of(rows: Rows) -> int | None:
    return next(iter(rows.targets.shape[1:]), None)


def _start(model: Method, rows: Rows) -> State:
    if isinstance(model, SOGP):
        # Detail far below the noise would only use up the dictionary, as on a time input.
        typical = np.sort(rows.inputs, axis=0)[np.linspace(0, rows.length - 1, 32).astype(int)]
        prior = max(np.mean(np.asarray(_prior_variance(model, typical))), 1e-300)
        share = _NEGLIGIBLE_NOISE_SHARE * model.noise_variance / np.median(rows.weights) / prior
        model = model.replace(novelty_tol=np.clip(share, LEAST_NOVELTY, _NEGLIGIBLE_NOISE_SHARE))
    return init(model, rows.inputs.shape[1], num_outputs=_outputs_of(rows))


def _canonical_order(rows: Rows, seed: int) -> np.ndarray:
    order = np.lexsort([np.nansum(rows.inputs, axis=1), *by_output(rows.targets).T])
    return np.random.default_rng(seed).permutation(order)


def _replay(empty: Fit, rows: Rows, seed: int, held: np.ndarray | None) -> Trial:
    if empty.half_life is None:
        learnt = rows.take(rows.valid)
        if learnt.length <= UNORDERED_ROWS:
            learnt = learnt.take(_canonical_order(learnt, seed))
        elif not isinstance(empty.state.model, SOGP):  # it keeps the rows that it predicts worst
            state, errors = streamed(empty.state, rows)
            is_late = np.cumsum(rows.valid) > learnt.length // 2
            return Trial(
                jax.device_get(empty._replace(state=state)), rows, errors, is_late & rows.valid
            )
        return _judged(empty._replace(state=stream(empty.state, learnt)[0]), rows, held)
    cut = np.flatnonzero(rows.valid)[-IN_TURN_ROWS:][0]
    before, earlier = streamed(empty.state, rows.take(slice(cut)))
    state, later = streamed(before, rows.take(slice(cut, None)))
    errors = Errors(*map(np.concatenate, zip(earlier, later, strict=True)))
    # The first rows met a state that knew nothing.
    is_fair = rows.valid & (np.arange(rows.length) >= max(rows.length // 2, cut))
    return Trial(
        empty._replace(state=state), rows, errors, is_fair | (~is_fair.any() & rows.valid), before
    )


def _judged(fit: Fit, rows: Rows, held: np.ndarray | None = None) -> Trial:
    fit = jax.device_get(fit)
    is_fair = rows.valid.copy()
    if not isinstance(fit.state.model, SOGP):  # its errors at the rows that it keeps are too small
        points = points_of(fit.state)
        kept = np.isin(rows.inputs.sum(axis=1), points.inputs[points.mask].copy().sum(axis=1))
        is_fair &= ~kept | kept[rows.valid].all()
    if held is not None and (held & is_fair).any():
        is_fair &= held
    return Trial(fit, rows, left_out(fit.state, rows).errors, is_fair)
