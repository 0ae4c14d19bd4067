"""`objectives.variational`, and `fit` with batches and a trained dictionary."""

import functools

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import smse
from scipy import stats

import jaxgp_online as gp
from jaxgp_online._base.rows import Rows
from jaxgp_online._online.tuning.families import MetricRBF
from jaxgp_online._online.tuning.hyperparameters import Hyperparameters
from jaxgp_online._online.tuning.sparse import TRACE_WEIGHT, sparse_slopes
from jaxgp_online.kernels import RBF, Projected
from jaxgp_online.objectives import variational

RNG = np.random.default_rng(0)
X, Z, MATRIX = RNG.normal(size=(40, 3)), RNG.normal(size=(6, 3)), RNG.normal(size=(3, 3)) / 2
Y, WEIGHTS = np.sin(X[:, :2]) + 0.3 * RNG.normal(size=(40, 2)), RNG.uniform(0.5, 2, 40)
MODEL = gp.SOGP(Projected(RBF(1.0, 1.3), MATRIX), 0.1, capacity=6)


def ridge(count, seed):
    """A wave along one slanting direction, which no lengthscales can express."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(count, 3))
    return inputs, np.sin(inputs @ [1.5, -1.5, 1.0]) + 0.1 * random.normal(size=count)


def gram(A, B):
    return 1.3 * np.exp(-0.5 * (((A[:, None] - B[None]) @ MATRIX) ** 2).sum(-1))


def dense_bound(X, Y, weights, trace_weight, Z=Z):
    Q = gram(X, Z) @ np.linalg.solve(gram(Z, Z), gram(Z, X))
    noise = 0.1 / weights
    density = stats.multivariate_normal(cov=Q + np.diag(noise)).logpdf(Y.T).sum()
    trace = np.sum((gram(X, X) - Q).diagonal() / noise)
    return (density - Y.shape[1] * trace_weight * trace / 2) / len(X)


@pytest.mark.parametrize("trace_weight", [0.0, 0.1, 1.0])
def test_it_is_the_dense_bound_on_the_usable_rows(trace_weight):
    spoilt = np.where(np.arange(40)[:, None] == 0, np.nan, X)
    found = variational(MODEL, spoilt, Y, WEIGHTS, dictionary=Z, trace_weight=trace_weight)
    assert_allclose(found, dense_bound(X[1:], Y[1:], WEIGHTS[1:], trace_weight), atol=1e-8)


def test_at_full_weight_it_lies_below_the_marginal_likelihood():
    exact = stats.multivariate_normal(cov=gram(X, X) + np.diag(0.1 / WEIGHTS)).logpdf(Y.T).sum()
    assert variational(MODEL, X, Y, WEIGHTS, dictionary=Z, trace_weight=1.0) < exact / 40


def test_a_batch_stands_for_copies_of_itself_which_are_summed_in_blocks():
    copies = [np.concatenate(120 * [array]) for array in (X, Y, WEIGHTS)]
    batch = variational(MODEL, X, Y, WEIGHTS, dictionary=Z, batch_fraction=1 / 120)
    assert_allclose(batch, variational(MODEL, *copies, dictionary=Z), atol=1e-9)


@pytest.mark.parametrize("share", [1.0, 0.2])
def test_it_has_the_gradients_that_the_estimators_write_out(share):
    family = MetricRBF(np.zeros(3), np.ones(3), mixed=9)
    vector = np.random.default_rng(1).normal(size=13) / 4
    hypers = Hyperparameters.centred(family).with_logs(kernel=vector)
    found = sparse_slopes(hypers, Z, Rows.of(X, Y, WEIGHTS), X[:, :0], share)
    by_vector, by_log_noise, by_points = _slopes(vector, np.log(hypers.noise), Z, share)
    assert_allclose(found.kernel, by_vector, atol=1e-7)
    assert_allclose(found.points, by_points, atol=1e-7)
    above_floor = np.exp(hypers.logs.noise[0]) / hypers.noise
    assert_allclose(found.noise, by_log_noise * above_floor, atol=1e-7)


@jax.jit
@functools.partial(jax.grad, argnums=(0, 1, 2))
def _slopes(vector, log_noise, points, share):
    exp = jax.numpy.exp
    matrix = exp(-vector[1:4, None]) * (np.eye(3) + vector[4:].reshape(3, 3))
    model = gp.SOGP(Projected(RBF(1.0, exp(vector[0])), matrix), exp(log_noise), capacity=6)
    options = {"dictionary": points, "trace_weight": TRACE_WEIGHT, "batch_fraction": share}
    return -variational(model, X, Y, WEIGHTS, **options) / Y.shape[1]


def train(inputs, targets, objective=variational, **options):
    start = gp.SOGP(Projected(RBF(), np.eye(3)), 0.1, capacity=12)
    options = {"batch_size": 128, "train_dictionary": True} | options
    return gp.fit(start, inputs, targets, objective, **options)


def test_training_finds_the_direction_and_the_state_streams_on():
    (inputs, targets), (test_inputs, test_targets) = ridge(2000, 0), ridge(500, 1)
    inputs[::7, 0] = np.nan
    model, history = train(inputs, targets)
    assert history.dictionary.shape == (12, 3)
    assert history.model.kernel.matrix.shape == (100, 3, 3)
    assert 0.007 < model.noise_variance < 0.02
    direction = np.linalg.svd(model.kernel.matrix)[0][:, 0]
    assert abs(direction @ [1.5, -1.5, 1.0]) > 0.995 * np.linalg.norm([1.5, -1.5, 1.0])

    start = gp.init(model, dictionary=history.dictionary)
    absorbed = gp.absorb(start, inputs[:1000], targets[:1000])
    for state, first in (absorbed, 1000), (start, 0):
        state, _ = gp.update(state, inputs[first:], targets[first:])
        assert smse(gp.predict(state, test_inputs)[0], test_targets) < 0.03

    # Until rows have taught the points, only a row that they cannot express displaces one.
    near = np.resize(history.dictionary, (100, 3)) + 0.05 * inputs[1:101, 1:2]
    state, info = gp.update(start, near, targets[:100])
    assert_array_equal(info.status, gp.Status.CHEAP_UPDATE)
    assert gp.update(state, [100 * direction], [5.0])[1].status == gp.Status.SWAPPED


def test_batches_cover_the_rows_in_order_and_the_last_finite_model_is_returned():
    def objective(model, X, y, *, weights, batch_fraction):
        is_sound = (
            (X[1:, 0] > X[:-1, 0]).all() & (y == 2 * X[:, 0]).all() & (weights == 1 + y).all()
        )
        score = X[-1, 0] * batch_fraction + 1e-3 * model.log_noise_variance
        return jax.numpy.where(is_sound, score, np.nan)

    rows = np.arange(20.0)
    options = {"weights": 1 + 2 * rows, "steps": 30, "batch_size": 5}
    model, history = gp.fit(gp.SOGP(RBF()), rows, 2 * rows, objective, **options)
    assert set(np.round(4 * history.objective).tolist()) == {16, 17, 18, 19}
    assert model.noise_variance == history.model.noise_variance[-1]
    assert history.dictionary is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["variational", "projected", "prequential"])
def test_given_points_are_held_or_trained_alone(name):
    objective, rows = getattr(gp.objectives, name), ridge(60, 0)
    options = {"dictionary": Z, "batch_size": None, "steps": 8, "optimizer": optax.lbfgs()}
    _, held = train(*rows, objective, train_dictionary=False, **options)
    assert_array_equal(held.dictionary, Z)
    model, moved = train(*rows, objective, fixed=("kernel", "noise_variance"), **options)
    assert_array_equal(model.kernel.matrix, np.eye(3))
    assert objective(model, *rows, dictionary=moved.dictionary) > moved.objective[0] + 0.01


@pytest.mark.slow
def test_training_under_jit_and_vmap_is_that_of_each_stream():
    streams = [ridge(300, seed) for seed in range(2)]
    mapped = jax.jit(jax.vmap(lambda *rows: train(*rows, steps=5)[1].dictionary))
    for found, rows in zip(
        mapped(*map(np.stack, zip(*streams, strict=True))), streams, strict=True
    ):
        assert_allclose(found, train(*rows, steps=5)[1].dictionary, atol=1e-6)


@pytest.mark.slow
def test_few_rows_float32_and_gradients_train():
    inputs, targets = (array.astype(np.float32) for array in ridge(9, 0))
    inputs[4] = np.nan
    _, history = train(inputs, targets, gradients=np.ones((9, 3)), steps=20)
    assert (history.dictionary.shape, history.dictionary.dtype) == ((8, 3), np.float32)
    assert history.objective[-1] > history.objective[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.fit(gp.POG(RBF()), X, Y, variational, train_dictionary=True), "Only SOGP"),
        (lambda: train(X, Y, gp.objectives.exact), "takes no `dictionary=`"),
        (lambda: train(X, Y, batch_size=0), "batch_size must be at least 1"),
        (lambda: train(X, Y, dictionary=Z[:, :2]), "dictionary has 2 inputs"),
        (lambda: gp.fit(MODEL.replace(half_life=9), X, Y, batch_size=8), "half_life"),
        (lambda: variational(MODEL.replace(half_life=9), X, Y), "half_life"),
        (lambda: variational(MODEL, X, Y, trace_weight=-1), "trace_weight must be zero or"),
        (lambda: variational(MODEL, X, Y, dictionary=X), "from 1 to capacity=6"),
        (lambda: Projected(RBF(), np.ones(3)), r"shape \(inputs, directions\)"),
        (lambda: Projected(np.eye(3), RBF()), "a kernel and then a matrix"),
        (lambda: gp.init(MODEL, 2), "has 3 row.*acts on 2"),
    ],
)
def test_what_cannot_be_trained_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
