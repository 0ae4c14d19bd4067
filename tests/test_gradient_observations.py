"""Observed gradients, against the dense joint GP of values and derivatives."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_trees_close, stream
from scipy import stats

import jaxgp_online as gp

k = gp.kernels
NOISE, GRADIENT_NOISE, ROWS = 0.01, 0.04, 16
SLOPE = np.array([0.3, -0.2])
MODEL = gp.SOGP(
    k.RBF([1.0, 1.3]),
    NOISE,
    capacity=50,
    mean=gp.means.Linear(SLOPE, 0.1),
    gradient_noise_variance=GRADIENT_NOISE,
)
X_TEST, _ = stream(8, seed=1)


def rows(count, missing=0.3):
    rng, (X, y) = np.random.default_rng(2), stream(count)
    (sin1, sin2), (cos1, cos2) = np.sin(X.T), np.cos(X.T)
    G = np.column_stack([cos1 * cos2, -sin1 * sin2]) + 0.2 * rng.normal(size=X.shape)
    G[rng.random(X.shape) < missing] = np.nan
    y[[3, 7]], G[3], G[7] = np.nan, np.nan, 0.1  # one row has nothing, and one only a gradient
    return X, y, G, np.exp(rng.normal(size=count) / 2)


X, y, G, WEIGHTS = rows(ROWS)


def joint_gram(kernel, X):
    """Of each point's value and two derivatives, by central differences of the kernel."""
    h = 1e-4
    offsets = h * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
    stencil = np.array([[2 * h, 0, 0, 0, 0], [0, 1, -1, 0, 0], [0, 0, 0, 1, -1]]) / (2 * h)
    points, differences = (X[:, None] + offsets).reshape(-1, 2), np.kron(np.eye(len(X)), stencil)
    return differences @ np.asarray(jax.jit(k.Kernel.gram)(kernel, points, points)) @ differences.T


def dense(model=MODEL, G=G, weights=WEIGHTS):
    """The mean and covariance at X_TEST, and the log marginal likelihood."""
    inputs = np.vstack([X, X_TEST])
    prior = np.column_stack([inputs @ SLOPE + 0.1, np.tile(SLOPE, (len(inputs), 1))]).ravel()
    K, targets = joint_gram(model.kernel, inputs), np.column_stack([y, G]).ravel()
    seen, wanted = np.flatnonzero(np.isfinite(targets)), np.arange(3 * ROWS, len(K), 3)
    noise = np.outer(1 / weights, [model.noise_variance, *2 * [model.gradient_noise_variance]])
    A, cross = K[seen][:, seen] + np.diag(noise.ravel()[seen]), K[wanted][:, seen]
    centred = targets[seen] - prior[seen]
    mean = prior[wanted] + cross @ np.linalg.solve(A, centred)
    covariance = K[wanted][:, wanted] - cross @ np.linalg.solve(A, cross.T)
    return mean, covariance, stats.multivariate_normal(cov=A).logpdf(centred)


def learnt(chosen=slice(None), model=MODEL):
    start = gp.init(model, 2)
    return gp.update(start, X[chosen], y[chosen], WEIGHTS[chosen], gradients=G[chosen])


def assert_dense(state, atol=1e-6, **changes):
    expected = dense(state.model, **changes)[:2]
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), expected, atol)


def test_with_nothing_pruned_it_is_the_dense_joint_gp():
    state, info = learnt()
    assert_dense(state)
    assert_allclose(info.log_density.sum(), dense()[2], atol=1e-5)
    assert (state.num_seen, state.num_features) == (ROWS - 1, 2)
    assert_array_equal(info.size, np.isfinite(np.column_stack([y, G])).sum(axis=1).cumsum())
    assert_array_equal(info.status, np.where(np.arange(ROWS) == 3, gp.Status.NON_FINITE, 0))
    before = gp.predict(learnt(slice(-1))[0], X[-1:])[0]
    assert_allclose(info.mean[-1], before[0])


def test_every_differentiable_kernel_gives_the_dense_joint_gp():
    warped = k.Transformed(k.RationalQuadratic(), jnp.tanh)
    seasonal = k.Matern52([2.0, 1.0]) * k.Periodic(2.0, period=4.0, active_dims=0)
    kernel = warped + seasonal + k.Matern32(3.0) + k.Linear(0.1, active_dims=1) * k.Constant()
    # Matern32 has no third derivative, so the oracle's differences are only of the first order.
    assert_dense(learnt(model=MODEL.replace(kernel=kernel))[0], 2e-4)


def test_the_dictionary_says_which_points_are_derivatives_and_seeds_another_state():
    dictionary = learnt()[0].dictionary
    inputs, targets, numbers, _, directions = (np.asarray(a)[dictionary.mask] for a in dictionary)
    source = np.delete(np.arange(ROWS), 3)[numbers]
    assert_array_equal(inputs, X[source])
    assert_array_equal(targets, np.column_stack([y, G])[source, directions + 1])

    absorbed = gp.absorb(gp.init(MODEL, dictionary=dictionary), X, y, WEIGHTS, gradients=G)
    assert absorbed.num_seen == ROWS - 1
    assert_dense(absorbed)


def test_values_on_a_fine_grid_span_the_derivatives():
    grid = np.stack(np.meshgrid(*2 * [np.linspace(-3.5, 3.5, 7)]), -1).reshape(-1, 2)
    start = gp.init(MODEL.replace(kernel=k.RBF([6.0, 6.0])), dictionary=grid)
    assert_dense(gp.absorb(start, X, y, WEIGHTS, gradients=G), 2e-5)


def test_a_plain_state_takes_gradients_at_the_noise_of_its_values():
    plain, _ = gp.update(
        gp.init(MODEL.replace(gradient_noise_variance=None), 2), X[:5], y[:5], WEIGHTS[:5]
    )
    state, _ = gp.update(plain, X[5:12], y[5:12], WEIGHTS[5:12], gradients=G[5:12])
    state, _ = gp.update(state, X[12:], y[12:], WEIGHTS[12:])
    assert_allclose(state.model.gradient_noise_variance, NOISE)
    assert_dense(state, G=np.where(((np.arange(ROWS) - 5) % ROWS < 7)[:, None], G, np.nan))


def test_merge_rebase_files_and_pickles_keep_gradients(tmp_path):
    merged = gp.merge([learnt(part)[0] for part in (slice(6), slice(6, None))])
    assert_dense(merged)
    noisier = {"noise_variance": 2 * NOISE, "gradient_noise_variance": 2 * GRADIENT_NOISE}
    assert_dense(gp.rebase(merged, MODEL.replace(kernel=k.RBF([1.2, 0.9]), **noisier)))
    gp.save(tmp_path / "state", merged)
    assert_dense(gp.load(tmp_path / "state"))
    assert_dense(pickle.loads(pickle.dumps(merged)))


@pytest.mark.slow
def test_draws_follow_the_posterior():
    state, keys = learnt()[0], jax.random.split(jax.random.key(0), 200)
    draws = jax.jit(lambda s: jax.lax.map(lambda key: gp.sample(s, key)(X_TEST), keys))(state)
    mean, covariance, _ = dense()
    scores = (np.asarray(draws) - mean) / np.diag(covariance) ** 0.5
    assert_allclose(scores.mean(axis=0), 0, atol=0.25)
    assert_allclose(scores.var(axis=0), 1, atol=0.35)


def test_update_is_the_scan_and_a_half_life_counts_rows():
    X, y, G, weights = rows(300, missing=0.05)
    start = gp.init(MODEL.replace(half_life=200), 2)
    state, info = gp.update(start, X, y, weights, gradients=G)
    scanned, scanned_info = jax.lax.scan(gp.step, start, (X, y, weights, G))
    assert {gp.Status.SWAPPED, gp.Status.CHEAP_UPDATE} < set(np.asarray(info.status).tolist())
    assert_trees_close((info, state.dictionary), (scanned_info, scanned.dictionary), 1e-7)

    # A row of no consequence, 200 times over, halves the square of the mean.
    near, _ = gp.update(start, X[:3], y[:3], gradients=G[:3])
    far, _ = gp.update(near, np.full((200, 2), 50.0), np.ones(200), gradients=np.ones((200, 2)))
    before, after = (gp.predict(s, X[:3])[0] - X[:3] @ SLOPE - 0.1 for s in (near, far))
    assert_allclose(after, before / 2**0.5)


def test_several_outputs_have_a_last_axis():
    start = gp.init(MODEL.replace(mean=None), 2, num_outputs=2)
    state, _ = gp.update(start, X, y[:, None] * [1, -2], WEIGHTS, gradients=G[..., None] * [1, -2])
    one, _ = learnt(model=MODEL.replace(mean=gp.means.Linear([0, 0])))
    assert_allclose(gp.predict(state, X_TEST)[0], np.outer(gp.predict(one, X_TEST)[0], [1, -2]))


@pytest.mark.parametrize("name", gp.objectives.__all__)
@pytest.mark.slow
def test_with_nothing_pruned_each_objective_is_the_dense_one(name):
    value = getattr(gp.objectives, name)(MODEL, X, y, WEIGHTS, gradients=G)
    assert_allclose(value * (ROWS - 1), dense()[2], atol=1e-5)


def test_the_gradient_of_a_pruned_stream_matches_finite_differences():
    X, y, G, weights = rows(40)

    def score(model, G):
        return gp.update(gp.init(model, 2), X, y, weights, gradients=G)[1].log_density.sum()

    at, rng = (MODEL, G), np.random.default_rng(0)
    gradient = jax.jit(jax.grad(score, (0, 1)))(*at)
    nudge = jax.tree.map(lambda leaf: 1e-6 * rng.normal(size=np.shape(leaf)), at)
    up, down = (score(*jax.tree.map(move, at, nudge)) for move in (np.add, np.subtract))
    slope = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(nudge)))
    assert_allclose(slope, (up - down) / 2, rtol=1e-5)


def test_fit_finds_each_noise():
    X, y, G, _ = rows(100)
    model, _ = gp.fit(gp.SOGP(k.RBF(), 1.0), X, y, gp.objectives.exact, steps=60, gradients=G)
    assert_allclose([model.noise_variance, model.gradient_noise_variance], [0.01, 0.04], rtol=0.5)


@pytest.mark.parametrize("seed", range(3))
def test_gradients_cut_the_error_in_six_inputs_fivefold(seed):
    rng = np.random.default_rng(seed)
    inputs, waves = rng.uniform(-1, 1, (600, 6)), rng.normal(size=(6, 4)) / 2
    values, slopes = np.sin(inputs @ waves).sum(axis=1), np.cos(inputs @ waves) @ waves.T
    start = gp.init(gp.SOGP(k.RBF(2.0), 1e-4, gradient_noise_variance=1e-4), 6)

    def error(gradients):
        state, _ = gp.update(start, inputs[:100], values[:100], gradients=gradients)
        return np.mean((gp.predict(state, inputs[100:])[0] - values[100:]) ** 2)

    assert error(slopes[:100]) < error(None) / 5


def test_a_plot_puts_derivatives_on_the_mean():
    state, _ = gp.update(gp.init(gp.SOGP(k.RBF(), capacity=2), 1), [0.0], [1.1], gradients=[7.0])
    marks = gp.plot.posterior(state, ax=Figure().add_subplot()).collections[-1].get_offsets()
    assert_allclose(marks, [[0, 1.1], [0, 1.0]])


class Rough(k.Kernel):
    def formula(self, x1, x2):
        return jnp.exp(-jnp.linalg.norm(x1 - x2))


def teach(model, G=G):
    return gp.update(gp.init(model, 2), X, y, gradients=G)


REFUSALS = [
    ("Only SOGP.*POG", lambda: teach(gp.POG(k.RBF(), capacity=50))),
    ("Only SOGP.*ExactGP", lambda: gp.fit(gp.ExactGP(k.RBF()), X, y, gradients=G)),
    ("Only SOGP.*Adaptive", lambda: gp.fit(gp.Adaptive(gp.SOGP(k.RBF())), X, y, gradients=G)),
    ("Adaptive takes no gradients", lambda: gp.Adaptive(MODEL)),
    ("need Gaussian noise", lambda: MODEL.replace(likelihood=gp.likelihoods.StudentT())),
    ("smoother kernel", lambda: teach(MODEL.replace(kernel=k.RBF() + k.Matern12()))),
    ("smoother kernel", lambda: teach(MODEL.replace(kernel=Rough()))),
    (r"must have shape \(16, 2\)", lambda: teach(MODEL, G.T)),
    ("must be positive", lambda: MODEL.replace(gradient_noise_variance=0)),
    ("same factor", lambda: gp.rebase(learnt()[0], MODEL.replace(noise_variance=1))),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS)
def test_what_cannot_take_gradients_says_so(message, call):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
