"""Every pair of JAX's transformations, against plain loops and finite differences.

Each transformation maps a scalar function of (model, X, y, weights) to another, and has a plain
twin. The function is a mixture of all the objectives, so that one program covers them.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import stream

import jaxgp_online as gp

pytestmark = pytest.mark.usefixtures("overfilling")

KERNEL, ROWS, STEP = gp.kernels.RBF(1.5), 9, 1e-4
MODELS = {
    "sogp": gp.SOGP(KERNEL, 0.1, capacity=4),
    "pog": gp.POG(KERNEL, 0.1, capacity=4, epsilon=0.3),
    "exact": gp.ExactGP(KERNEL, 0.1, capacity=4),
}
SHIFTS = np.array([0.0, 0.05])


def point(name, rows=ROWS):
    return MODELS[name], *stream(rows), np.exp(np.random.default_rng(1).normal(size=rows) / 4)


def objectives(at):
    names = gp.objectives.__all__
    return sum((1 + i) * getattr(gp.objectives, name)(*at) for i, name in enumerate(names))


def direction(at):
    rng = np.random.default_rng(2)
    return jax.tree.map(lambda leaf: rng.uniform(0.2, 1, np.shape(leaf)), at)


def moved(at, amount):
    return jax.tree.map(lambda leaf, way: leaf + amount * way, at, direction(at))


def on_other_rows(f):
    """As for a fleet of streams, which share their model."""
    return lambda at, shift: f((at[0], *moved(at, shift)[1:]))


def along(gradient, at):
    return sum(map(jnp.vdot, jax.tree.leaves(gradient), jax.tree.leaves(direction(at))))


def by_scan(f):
    return lambda at: jax.lax.scan(lambda at, _: (moved(at, 0.05), f(at)), at, length=2)[1].sum()


def by_differences(f):
    return lambda at: (f(moved(at, STEP)) - f(moved(at, -STEP))) / (2 * STEP)


TRANSFORMATIONS = {
    "jit": (jax.jit, lambda f: f),
    "checkpoint": (jax.checkpoint, lambda f: f),
    "vmap": (
        lambda f: lambda at: jax.vmap(on_other_rows(f), (None, 0))(at, SHIFTS) @ (1 + SHIFTS),
        lambda f: lambda at: sum(on_other_rows(f)(at, s) * (1 + s) for s in SHIFTS),
    ),
    "scan": (by_scan, lambda f: lambda at: f(at) + f(moved(at, 0.05))),
    "grad": (lambda f: lambda at: along(jax.grad(f)(at), at), by_differences),
    "jvp": (lambda f: lambda at: jax.jvp(f, (at,), (direction(at),))[1], by_differences),
}
# Each transformation is outside in one of these and inside in another.
COVERING = {
    ("sogp", "grad", "vmap"),
    ("pog", "grad", "vmap"),
    ("exact", "vmap", "grad"),
    ("exact", "jvp", "scan"),
    ("exact", "checkpoint", "jvp"),
    ("exact", "jit", "checkpoint"),
    ("exact", "scan", "jit"),
}
TABLE = [
    pytest.param(*case, marks=() if case in COVERING else pytest.mark.slow)
    for case in itertools.product(MODELS, TRANSFORMATIONS, TRANSFORMATIONS)
]


@pytest.mark.parametrize(("name", "outer", "inner"), TABLE)
@pytest.mark.slow
def test_every_pair_composes(name, outer, inner):
    real, plain = (
        o(i(objectives))
        for o, i in zip(TRANSFORMATIONS[outer], TRANSFORMATIONS[inner], strict=True)
    )
    assert_allclose(real(point(name)), plain(point(name)), rtol=2e-5)


def predicted(state):
    return sum(gp.predict(state, stream(3, seed=1)[0])).sum()


def by_update(model, *rows):
    return predicted(gp.update(gp.init(model, 2), *rows)[0])


def by_steps(model, *rows):
    return predicted(jax.lax.scan(gp.step, gp.init(model, 2), rows)[0])


def by_rebase(model, *rows):
    state, _ = gp.update(gp.init(MODELS["exact"], 2), *rows)
    return predicted(gp.rebase(state, model))


def in_batches(function, lanes):
    return jax.lax.map(function, np.r_[lanes, lanes], batch_size=2)[:2]


def at_once(function, lanes):
    return jax.vmap(function)(lanes)


@pytest.mark.parametrize(
    ("name", "learn", "mapped", "rows"),
    [
        ("sogp", by_update, at_once, ROWS),
        ("pog", by_steps, at_once, ROWS),
        ("exact", by_update, in_batches, ROWS),
        ("exact", by_rebase, at_once, ROWS),
        pytest.param("sogp", by_update, at_once, 1600, marks=pytest.mark.slow),
        pytest.param("pog", by_update, at_once, 1600, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_the_gradient_of_mapped_verbs(name, learn, mapped, rows):
    lane, at = on_other_rows(lambda at: learn(*at)), point(name, rows)
    gradient = jax.jit(jax.grad(lambda at: mapped(functools.partial(lane, at), SHIFTS).sum()))(at)
    up, down = (sum(lane(moved(at, h), s) for s in SHIFTS) for h in (1e-6, -1e-6))
    assert_allclose(along(gradient, at), (up - down) / 2e-6, rtol=1e-5)


def test_an_accelerator_takes_streams_in_lockstep_to_the_same_result(monkeypatch):
    at = point("pog", ROWS + 1)  # of a length that nothing else has traced
    lane = on_other_rows(lambda at: by_update(*at))
    expected = [lane(at, shift) for shift in SHIFTS]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_allclose(jax.vmap(lane, (None, 0))(at, SHIFTS), expected)


def test_inside_a_jit_a_mean_may_close_over_a_traced_value():
    def score(level):
        return by_update(MODELS["exact"].replace(mean=lambda x: level), *stream(ROWS))

    assert_allclose(jax.jit(score)(0.5), score(0.5))
