"""How the command chooses hyperparameters, in bounded work. All data here is standardised."""

from typing import NamedTuple, cast

import numpy as np

import jaxgp_online as gp
from jaxgp_online._base.blas import one_blas_thread
from jaxgp_online._base.rows import Rows
from jaxgp_online._methods import Method
from jaxgp_online._online.tuning.exact import EXACT_ROWS, Sample, search_exactly
from jaxgp_online._online.tuning.families import GivenKernel
from jaxgp_online._online.tuning.hyperparameters import Hyperparameters

OBJECTIVES = ("prequential", "projected", "dictionary", "exact")

# Unlike an RBF, this kernel expects some detail finer than its lengthscale. A bounded dictionary
# cannot hold such detail, and does better if it allows for it.
_ALPHA = 2.0

_DENSE_ROWS, _DENSE_STEPS = 1000, 15  # a few seconds of the exact likelihood

# Work is counted as rows x (capacity + _OVERHEAD)^2 for each step of `fit`.
_OVERHEAD = 50
_WORK = 5e9
_PREQUENTIAL_COST = 20  # its gradient goes back through every row in turn
_FEWEST_STEPS, _MOST_STEPS = 10, 40
_BATCH_ROWS, _MOST_BATCHES = 1024, 100  # for training the dictionary


class Plan(NamedTuple):
    """Maximise `objective` for `steps` steps, on `rows` rows of the stream."""

    objective: str
    rows: int
    steps: int


def plan(rows: int, capacity: int, objective: str | None) -> Plan:
    """Give up steps first and rows second, until the work is within bounds."""
    row_cost = (capacity + _OVERHEAD) ** 2
    if objective is None:
        small = _PREQUENTIAL_COST * row_cost * rows * 2 * _FEWEST_STEPS <= _WORK
        objective = "prequential" if small else "projected"
    if objective == "exact":
        return Plan(objective, min(rows, _DENSE_ROWS), _DENSE_STEPS)
    row_cost *= _PREQUENTIAL_COST if objective == "prequential" else 1
    # On fewer rows than this, too little would be pruned to tell the methods apart.
    rows = min(rows, max(int(_WORK / (_FEWEST_STEPS * row_cost)), 2 * capacity))
    return Plan(objective, rows, int(np.clip(_WORK // (rows * row_cost), 1, _MOST_STEPS)))


def untuned(num_features: int, reach: float = 1.0) -> gp.ExactGP:
    """Distances between standardised rows grow as sqrt(inputs), so the lengthscales do too."""
    kernel = gp.kernels.RationalQuadratic(
        np.full(num_features, reach * num_features**0.5), 1.0, _ALPHA
    )
    return gp.ExactGP(kernel, 0.1, capacity=1)


def starting_values(X: np.ndarray, y: np.ndarray) -> Method:
    """The exact GP's optimum on a sample."""
    start = untuned(X.shape[1])
    family, rows = GivenKernel(start.kernel, 1.0, fixed="alpha"), Rows.of(X, y[:, None])
    rows = rows.take(_drawn(len(y), EXACT_ROWS))
    with one_blas_thread():
        best = search_exactly([Hyperparameters.centred(family)], Sample(rows))
    return start.replace(kernel=family.build(best.logs.kernel)[1], noise_variance=best.noise)


def refine(model: Method, X: np.ndarray, y: np.ndarray, plan: Plan) -> Method:
    """Steps on the method's own objective, from values that are already good."""
    objective, sample = getattr(gp.objectives, plan.objective), sample_in_order(X, y, plan.rows)
    return gp.fit(model, *sample, objective, steps=plan.steps, fixed="alpha")[0]


def train_dictionary(start: Method, X: np.ndarray, y: np.ndarray, capacity: int) -> gp.State:
    """SOGP before any row, on points and a full metric trained from the values of `start`."""
    given = cast(gp.kernels.RationalQuadratic, start.kernel)
    kernel = gp.kernels.Projected(given.replace(lengthscale=1.0), np.diag(1 / given.lengthscale))
    size = min(max(_BATCH_ROWS, 2 * capacity), len(y))
    steps = np.clip(_WORK // (size * (capacity + _OVERHEAD) ** 2), _FEWEST_STEPS, _MOST_BATCHES)
    model, history = gp.fit(
        gp.SOGP(kernel, start.noise_variance, capacity=capacity),
        X,
        y,
        gp.objectives.variational,
        steps=int(steps),
        fixed="alpha",
        batch_size=size,
        train_dictionary=True,
    )
    return gp.init(model, dictionary=history.dictionary)


def sample_in_order(X: np.ndarray, y: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Random rows in their own order. The first rows of a sorted file would mislead."""
    chosen = np.sort(_drawn(len(y), rows))
    return X[chosen], y[chosen]


def _drawn(total: int, count: int) -> np.ndarray:
    return np.random.default_rng([0, total]).permutation(total)[:count]
