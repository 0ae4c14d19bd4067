"""One output of the regressor: its committed rows, those pending, and predictions from both."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import jax
import numpy as np

from .._base.rows import Rows
from .._methods import Dictionary, State
from .._verbs.prediction import predict, sample
from .._verbs.stream import stream
from .learner import Fit, Learner, commit, tune_now
from .settings import Settings
from .single_rows import Cursor, cursor_at, learn_and_predict, state_of

_MOST_SINGLE_STEPS = 8  # more are quicker in one `update`
_MOST_DENSE_DRAWS = 2000  # rows, for which a dense factor takes about a second


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Compute values in float64, whatever the caller's settings, and even inside their trace."""
    with jax.enable_x64(), jax.core.eval_context():
        yield


@dataclasses.dataclass(frozen=True, slots=True)
class Output:
    """Immutable apart from its cache, so a call that fails leaves the old one as it was."""

    learner: Learner
    pending: np.ndarray  # rows, each with its target last
    # The committed state, advanced by the first so many pending rows.
    cache: dict[str, tuple[int, Cursor]] = dataclasses.field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.learner.seen + len(self.pending)

    @property
    def fit(self) -> Fit:
        if self.learner.fit is None:
            raise AttributeError("An output has learnt nothing: it has had no finite target yet.")
        return self.learner.fit

    def queued(self, rows: np.ndarray) -> "Output | None":
        """With more rows pending, or `None` if they would complete a block."""
        if len(self.pending) + len(rows) >= self.learner.next_block:
            return None
        return Output(self.learner, np.concatenate([self.pending, rows]), self.cache)

    def learnt(
        self, settings: Settings, rows: np.ndarray, retune: bool, on_block: Callable[..., object]
    ) -> "Output":
        if (waiting := self.queued(rows)) is not None:
            return waiting
        rows = np.concatenate([self.pending, rows])
        with on_host():
            learner = commit(self.learner, settings, rows, retune, on_block)
        return Output(learner, rows[learner.seen - self.learner.seen :].copy())

    @on_host()
    def tuned(self, settings: Settings) -> "Output":
        return Output(tune_now(self.learner, settings, self.pending), self.pending[:0])

    @on_host()
    def state(self) -> State:
        """The state after every row so far."""
        return state_of(self._cursor(0)[1])

    @property
    @on_host()
    def dictionary(self) -> Dictionary:
        kept = jax.device_get(self.state().dictionary)
        return kept._replace(targets=kept.targets + self.fit.offset)

    @on_host()
    def predict(
        self, X: np.ndarray, noise: bool = False, full_cov: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.learner.fit is None:
            return np.zeros(len(X)), np.eye(len(X)) if full_cov else np.ones(len(X))
        mean, variance = jax.device_get(predict(self.state(), X, noise, full_cov))
        return mean + self.fit.offset, variance * self.learner.monitor.calibration

    @on_host()
    def predict_one(self, x: np.ndarray, noise: bool) -> tuple[float, float]:
        if self.learner.fit is None:
            return 0.0, 1.0
        applied, cursor = self._cursor(_MOST_SINGLE_STEPS)
        offset = self.learner.fit.offset
        rows = [(row[:-1], row.item(-1) - offset) for row in self.pending[applied:]]
        cursor, mean, variance = learn_and_predict(cursor, rows, x, noise)
        self.cache["entry"] = len(self.pending), cursor
        return mean + offset, variance * self.learner.monitor.calibration

    @on_host()
    def draw(self, X: np.ndarray, count: int, noise: bool, rng: np.random.Generator) -> np.ndarray:
        """`count` joint draws, as columns: exact for few rows, and by random features for many."""
        dense, errors = len(X) <= _MOST_DENSE_DRAWS, rng.standard_normal((len(X), count))
        mean, covariance = self.predict(X, noise, full_cov=dense)
        if dense:
            variances, axes = np.linalg.eigh(covariance)
            return mean[:, None] + axes * np.sqrt(np.maximum(variances, 0)) @ errors
        if self.learner.fit is None:
            return errors
        state, keys = self.state(), map(jax.random.key, rng.integers(2**31, size=count))
        draws = np.column_stack([sample(state, key)(X) for key in keys])
        deviations = draws + self.fit.offset - mean[:, None]
        deviations += noise * np.sqrt(self.fit.state.model.noise_variance) * errors
        return mean[:, None] + np.sqrt(self.learner.monitor.calibration) * deviations

    def _cursor(self, most_behind: int) -> tuple[int, Cursor]:
        """The cache's entry, moved up to the last pending row if it lacks too many."""
        entry, offset = self.cache.get("entry"), self.fit.offset
        if entry is None or entry[0] > len(self.pending):  # another thread has gone ahead
            entry = 0, cursor_at(self.fit.state)
        if len(rows := self.pending[entry[0] :]) > most_behind:
            state, _ = stream(state_of(entry[1]), Rows.of(rows[:, :-1], rows[:, -1] - offset))
            entry = len(self.pending), cursor_at(state)
        self.cache["entry"] = entry
        return entry
