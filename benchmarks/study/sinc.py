"""The sinc task, the methods under study, and how they are run on every seed at once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

import jaxgp_online as gp

ROWS = 160
LOW_ORDER, HIGH_ORDER = 17, 51
GRID = np.linspace(-20, 20, 20)
FIT_STEPS = 30

# With epsilon at 0, POG's budget rule plays no part, so "POG process" is also the default POG.
METHODS: dict[str, Callable[..., Any]] = {
    "SOGP published": functools.partial(gp.SOGP, admission="published"),
    "SOGP default": gp.SOGP,
    "POG process": functools.partial(gp.POG, distance="process", budget="each"),
    "POG newest": functools.partial(gp.POG, distance="newest", budget="each"),
}
PUBLISHED = ("SOGP published", "POG process", "POG newest")


class Values(NamedTuple):
    """Hyperparameters."""

    lengthscale: Any
    variance: Any
    noise_variance: Any

    @classmethod
    def of(cls, model: Any) -> "Values":
        return cls(model.kernel.lengthscale, model.kernel.variance, model.noise_variance)

    def model(self, method: Callable[..., Any], capacity: int, **options: Any) -> Any:
        kernel = gp.kernels.RBF(self.lengthscale, self.variance)
        return method(kernel, self.noise_variance, capacity=capacity, **options)


class Task(NamedTuple):
    """One stream and the values to run it with. In a batch, each leaf has an axis of seeds."""

    x: Any
    y: Any
    values: Values

    @property
    def noise(self) -> np.ndarray:
        return np.asarray(self.y) - truth(self.x)


class Outcome(NamedTuple):
    error: Array  # mean absolute error on the grid
    deviation: Array  # mean posterior deviation of the function there
    coverage: Array  # the share of the grid inside the 95% band
    kept: Array  # for each row, whether it ends in the dictionary
    values: Values
    info: gp.Info


def truth(x: Any) -> np.ndarray:
    return 5 * np.sinc(np.asarray(x) / 10)


def draw_rows(random: np.random.Generator, rows: int = ROWS) -> tuple[np.ndarray, np.ndarray]:
    x = random.uniform(-20, 20, rows)
    return x, truth(x) + random.normal(size=rows)


@functools.cache
def random_tasks(seeds: int) -> Task:
    """Each seed draws a stream, and hyperparameters that are log-uniform over wide ranges."""

    def draw(seed: int) -> Task:
        random = np.random.default_rng(seed)
        x, y = draw_rows(random)
        logs = random.uniform(np.log([1, 0.5, 0.1]), np.log([16, 16, 4]))
        return Task(x, y, Values(*np.exp(logs)))

    return jax.tree.map(lambda *leaves: np.stack(leaves), *map(draw, range(seeds)))


def tuned_tasks(seeds: int) -> Task:
    """The same streams with the exact GP's values, which favour neither method."""
    return fitted(seeds, gp.ExactGP, 1, "exact")


def both_tasks(seeds: int) -> dict[str, Task]:
    return {"random": random_tasks(seeds), "tuned": tuned_tasks(seeds)}


@functools.cache
def fitted(seeds: int, method: Callable[..., Any], capacity: int, objective: str) -> Task:
    """The streams, with the values that `fit` reaches from the random ones."""
    rate = optax.cosine_decay_schedule(0.3, FIT_STEPS, alpha=0.1)
    optimizer, target = optax.adam(rate, b1=0.7, b2=0.9), getattr(gp.objectives, objective)

    def fit(task: Task) -> Task:
        start = task.values.model(method, capacity)
        model, _ = gp.fit(start, task.x, task.y, target, optimizer, FIT_STEPS)
        return task._replace(values=Values.of(model))

    return over_seeds(fit)(random_tasks(seeds))


def over_seeds(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One compiled call for all seeds.

    Under `vmap` each seed pays for every seed's branches, so on a CPU `lax.map` is faster.
    """
    on_cpu = jax.default_backend() == "cpu"
    mapped = jax.jit(functools.partial(lax.map, function) if on_cpu else jax.vmap(function))
    return lambda batch: jax.device_get(mapped(batch))


@functools.cache
def runner(method: Callable[..., Any], capacity: int, **options: Any) -> Callable[[Task], Outcome]:
    """A function from a batch of tasks to their outcomes."""
    return over_seeds(lambda task: stream(task.values.model(method, capacity, **options), task))


def stream(model: Any, task: Task) -> Outcome:
    # For streams this short, the plain scan saves more in compiling than `update` in running.
    return assess(*lax.scan(gp.step, gp.init(model, 1), (task.x[:, None], task.y)))


def assess(state: gp.State, info: gp.Info) -> Outcome:
    mean, variance = gp.predict(state, GRID)
    gap, deviation = jnp.abs(mean - truth(GRID)), jnp.sqrt(variance)
    kept = jnp.isin(jnp.arange(ROWS), state.dictionary.rows)
    inside = jnp.mean(gap <= 1.96 * deviation)
    return Outcome(gap.mean(), deviation.mean(), inside, kept, Values.of(state.model), info)
