"""How the command chooses hyperparameters, in bounded work. All data here is standardised."""

import functools
from typing import Any, NamedTuple

import numpy as np
import optax

import jaxgp_online as gp

OBJECTIVES = ("prequential", "projected", "dictionary", "exact")

# Unlike an RBF, this kernel expects some detail finer than its lengthscale. A bounded dictionary
# cannot hold such detail, and does better if it allows for it.
_ALPHA = 2.0

_SCREENING_ROWS, _SCREENING_STEPS = 300, 20
_DENSE_ROWS, _DENSE_STEPS = 1000, 15
_STARTS = ((1.0, 0.1), (0.5, 0.01), (0.15, 0.3))  # lengthscale over sqrt(inputs); noise variance
# Once converged, every line search fails, so a short one saves most of the work.
_LBFGS = optax.lbfgs(linesearch=optax.scale_by_zoom_linesearch(4, initial_guess_strategy="one"))

# Work is counted as rows x (capacity + _OVERHEAD)^2 for each step of `fit`.
_OVERHEAD = 50
_WORK = 5e9
_PREQUENTIAL_COST = 20  # its gradient goes back through every row in turn
_FEWEST_STEPS, _MOST_STEPS = 10, 40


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


def untuned(num_features: int, reach: float = 1.0, noise_variance: float = 0.1) -> gp.ExactGP:
    """Distances between standardised rows grow as sqrt(inputs), so the lengthscales do too."""
    kernel = gp.kernels.RationalQuadratic(
        np.full(num_features, reach * num_features**0.5), 1.0, _ALPHA
    )
    return gp.ExactGP(kernel, noise_variance, capacity=1)


def starting_values(X: np.ndarray, y: np.ndarray) -> gp.ExactGP:
    """The exact GP's optimum on a sample. A single start can decide that all is noise."""

    def climb(model: gp.ExactGP, rows: int, steps: int) -> tuple[gp.ExactGP, float]:
        sample = spread_sample(X, y, rows)
        model, history = gp.fit(model, *sample, gp.objectives.exact, _LBFGS, steps, "alpha")
        return model, float(np.max(history.objective))

    starts = (untuned(X.shape[1], *start) for start in _STARTS)
    screened = [climb(model, _SCREENING_ROWS, _SCREENING_STEPS) for model in starts]
    best, _ = max(screened, key=lambda pair: pair[1])
    return climb(best, _DENSE_ROWS, _DENSE_STEPS)[0]


def refine(model: Any, X: np.ndarray, y: np.ndarray, plan: Plan) -> Any:
    """Short steps on the method's own objective, from values that are already good."""
    objective, sample = getattr(gp.objectives, plan.objective), spread_sample(X, y, plan.rows)
    return gp.fit(model, *sample, objective, _adam(plan.steps), plan.steps, "alpha")[0]


@functools.cache  # `fit` compiles anew for each optimiser object
def _adam(steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(0.15, steps, alpha=0.2), b1=0.7)


def spread_sample(X: np.ndarray, y: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Random rows in their own order. The first rows of a sorted file would mislead."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(y))[:rows])
    return X[chosen], y[chosen]
