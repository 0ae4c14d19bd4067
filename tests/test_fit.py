"""`fit`. Most tests use the exact objective, or a plain formula, since those compile quickly."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import dense_log_likelihood
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import jaxgp_online as gp
from jaxgp_online.objectives import exact

MODEL = gp.SOGP(gp.kernels.RBF(3.0, 0.5), 1.0, capacity=12)
LBFGS = optax.lbfgs()


def rows(seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-3, 3, (40, 1))
    return X, np.sin(2 * X[:, 0]) + 0.2 * random.normal(size=40)


def values(model):
    return np.array([model.kernel.variance, model.kernel.lengthscale, model.noise_variance])


def score(model, X, y):
    return dense_log_likelihood(model.kernel, float(model.noise_variance), X, y) / len(y)


def pull_every_leaf(model, X, y):
    """Has its maximum where every leaf of the model is 2."""
    return -sum(jnp.sum((leaf - 2) ** 2) for leaf in jax.tree.leaves(model))


def cliff(model, X, y):
    """Rises with the lengthscale up to `y[0]` in logs, and is NaN from there on."""
    height = model.kernel.log_lengthscale
    return jnp.where(height < y[0], height, jnp.nan)


@pytest.fixture(scope="module")
def optimum():
    kernel = ConstantKernel() * RBF() + WhiteKernel(0.1)
    return np.exp(GaussianProcessRegressor(kernel).fit(*rows()).kernel_.theta)


def test_adam_finds_the_optimum_of_scikit_learn(optimum):
    model, _ = gp.fit(MODEL, *rows(), exact)
    np.testing.assert_allclose(values(model), optimum, rtol=0.02)


def test_lbfgs_finds_the_optimum_of_scikit_learn(optimum):
    model, _ = gp.fit(MODEL.replace(kernel=gp.kernels.RBF()), *rows(), exact, LBFGS, steps=30)
    np.testing.assert_allclose(values(model), optimum, rtol=1e-3)


def test_the_default_objective_tunes_through_a_pruned_stream(optimum):
    model, history = gp.fit(MODEL, *rows())
    state, info = gp.update(gp.init(model, 1), *rows())
    assert state.size < state.num_seen
    np.testing.assert_allclose(np.mean(info.log_density), np.max(history.objective), atol=1e-7)
    np.testing.assert_allclose(values(model), optimum, rtol=0.2)


def test_history_pairs_each_objective_with_its_model():
    model, history = gp.fit(MODEL, *rows(), exact)
    assert history.objective.shape == history.model.noise_variance.shape
    np.testing.assert_allclose(values(history.model)[:, 0], values(MODEL))
    fifth = jax.tree.map(lambda leaf: leaf[5], history.model)
    np.testing.assert_allclose(history.objective[5], score(fifth, *rows()))
    np.testing.assert_allclose(np.max(history.objective), score(model, *rows()))


def test_non_finite_rows_are_ignored():
    X, y = rows()
    X[0], y[1] = np.nan, np.inf
    model, history = gp.fit(MODEL, X, y, exact)
    np.testing.assert_allclose(np.max(history.objective), score(model, X[2:], y[2:]))
    assert model.noise_variance < 0.1


@pytest.mark.parametrize(
    ("fixed", "held"),
    [
        ("noise_variance", {"noise"}),
        (["variance"], {"left variance", "right variance"}),
        (("kernel.left", "log_period", "epsilon"), {"left variance", "left scale", "period"}),
    ],
)
def test_fixed_holds_what_it_names_and_no_more(fixed, held):
    def read(model):
        left, right = model.kernel.left, model.kernel.right
        return {
            "noise": model.log_noise_variance,
            "left variance": left.log_variance,
            "left scale": left.log_lengthscale,
            "right variance": right.log_variance,
            "right scale": right.log_lengthscale,
            "period": right.log_period,
        }

    start = gp.POG(gp.kernels.RBF(0.7) + gp.kernels.Periodic(period=3.0), 0.3, capacity=12)
    model, _ = gp.fit(start, *rows(), pull_every_leaf, fixed=fixed)
    assert {name for name, value in read(model).items() if value == read(start)[name]} == held


@pytest.mark.parametrize(
    ("method", "option"), [(gp.SOGP, "novelty_tol"), (gp.POG, "epsilon")], ids=["sogp", "pog"]
)
def test_options_are_never_trained(method, option):
    start = method(gp.kernels.RBF(), capacity=12, half_life=50.0, **{option: 0.01})
    model, _ = gp.fit(start, *rows(), pull_every_leaf)
    assert (getattr(model, option), model.half_life) == (0.01, 50)
    np.testing.assert_allclose(np.log(values(model)), 2, atol=0.01)


def test_a_kernel_may_name_a_hyperparameter_after_an_option():
    class Decay(gp.kernels.Kernel):
        half_life: float

        def formula(self, x1, x2):
            return 0.5 ** (jnp.abs(x1 - x2).sum() / self.half_life)

    model, _ = gp.fit(MODEL.replace(kernel=Decay(1.0)), *rows(), pull_every_leaf)
    np.testing.assert_allclose(model.kernel.half_life, 2, atol=0.01)


@pytest.mark.parametrize("start", [1.0, 1e-3])
def test_noise_stays_above_a_given_floor(start):
    model, history = gp.fit(MODEL.replace(noise_variance=start), *rows(), exact, noise_floor=0.6)
    assert np.min(history.model.noise_variance) >= 0.6
    assert model.noise_variance < 0.606


def test_the_floor_may_be_zero(optimum):
    model, _ = gp.fit(MODEL, *rows(), exact, noise_floor=0)
    np.testing.assert_allclose(values(model), optimum, rtol=0.02)


@pytest.mark.parametrize("constant", [False, True])
def test_the_default_floor_follows_the_targets(constant):
    X, _ = rows()
    y = 100 * (np.ones(40) if constant else np.sin(X[:, 0]))
    start = MODEL.replace(kernel=gp.kernels.RBF(2.0, 1e4))
    model, _ = gp.fit(start, X, y, exact)
    floor = 1e-6 * (100**2 if constant else y.var())
    assert floor <= model.noise_variance < 1.05 * floor


def test_an_optimiser_that_blows_up_leaves_the_best_finite_values():
    blow_up = optax.scale_by_schedule(lambda step: jnp.where(step < 5, 1, -1e6))
    model, history = gp.fit(MODEL, *rows(), exact, optax.chain(optax.adam(0.1), blow_up), steps=21)
    objective = np.asarray(history.objective)
    assert len(objective) == 21 and not np.isfinite(objective).all()
    np.testing.assert_allclose(score(model, *rows()), objective[np.isfinite(objective)].max())
    assert score(model, *rows()) > score(MODEL, *rows())


def test_steps_shorten_at_the_edge_of_the_finite_values():
    model, _ = gp.fit(MODEL, rows()[0], np.full(40, 3.0), cliff)
    assert 2.999 < model.kernel.log_lengthscale < 3


def test_an_objective_that_is_never_finite_warns():
    with pytest.warns(UserWarning, match="never finite"):
        model, _ = gp.fit(MODEL, rows()[0], np.full(40, -3.0), cliff)
    np.testing.assert_allclose(values(model), values(MODEL))


def test_the_progress_bar_shows_only_on_request(capsys):
    gp.fit(MODEL, *rows(), exact)
    assert capsys.readouterr() == ("", "")
    steps = len(gp.fit(MODEL, *rows(), exact, progress=True)[1].objective)
    shown = capsys.readouterr().err
    assert f"{steps}/{steps}" in shown and "objective=" in shown


@pytest.mark.parametrize("optimizer", [None, LBFGS], ids=["adam", "lbfgs"])
def test_jit_and_vmap_give_the_eager_result(optimizer):
    def tune(lengthscale, X, y):
        start = MODEL.replace(kernel=gp.kernels.RBF(lengthscale))
        return gp.fit(start, X, y, exact, optimizer, progress=True)[0]

    problems = [(1.0, *rows(0)), (0.5, *rows(1))]
    models = jax.jit(jax.vmap(tune))(*map(np.stack, zip(*problems, strict=True)))
    expected = [values(tune(*problem)) for problem in problems]
    np.testing.assert_allclose(values(models).T, expected, rtol=1e-5)


@pytest.mark.parametrize("optimizer", [None, LBFGS], ids=["adam", "lbfgs"])
def test_float32_rows_are_fitted_in_float32(optimizer, optimum):
    X, y = (part.astype(np.float32) for part in rows())
    model, history = gp.fit(MODEL.replace(kernel=gp.kernels.RBF()), X, y, exact, optimizer)
    assert {leaf.dtype for leaf in jax.tree.leaves((model, history))} == {np.dtype("float32")}
    np.testing.assert_allclose(values(model), optimum, rtol=0.02)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"steps": 0}, ValueError, "steps must be at least 1"),
        ({"steps": 2.5}, TypeError, "whole number"),
        ({"objective": "exact"}, TypeError, "must be a function"),
        ({"optimizer": optax.adam}, TypeError, "optax optimiser"),
        ({"fixed": "period"}, ValueError, "kernel.lengthscale"),
        ({"fixed": ["kernel", "noise_variance"]}, ValueError, "nothing to fit"),
        ({"noise_floor": -1.0}, ValueError, "noise_floor must be"),
        ({"y": np.full(40, np.nan)}, ValueError, "finite row"),
        ({"y": np.zeros(39)}, ValueError, "one target for each"),
        ({"model": MODEL.kernel}, TypeError, "Expected a model"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    X, y = rows()
    with pytest.raises(error, match=message):
        gp.fit(**{"model": MODEL, "X": X, "y": y} | arguments)
