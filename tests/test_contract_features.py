"""The contract again, with weights, means, networks, several outputs and likelihoods."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from feature_cases import (
    CAPACITY,
    CASES,
    LIKELIHOODS,
    METHODS,
    NOISE,
    X_TEST,
    Exponential,
    X,
    dense,
    filtered,
    model,
    network,
    rows,
    start,
)
from numpy.testing import assert_allclose, assert_array_equal
from oracles import (
    assert_products_are_precise,
    assert_trees_close,
    dense_posterior,
    gram,
    kept_rows,
    stream,
    surface,
)

import jaxgp_online as gp

pytestmark = pytest.mark.usefixtures("overfilling")

each_case = pytest.mark.parametrize(("method", "kind"), CASES)
each_method = pytest.mark.parametrize("method", METHODS)
FEW, FIRST, SECOND = slice(CAPACITY), slice(5), slice(5, CAPACITY)
LONG = 1600  # rows: enough to be differentiated in blocks
RBF, StudentT, Bernoulli = gp.kernels.RBF, gp.likelihoods.StudentT, gp.likelihoods.Bernoulli


def learnt(method, kind, chosen=slice(None)):
    return gp.update(start(model(method, kind)), *rows(kind, chosen))


def assert_dense(state, chosen=FEW):
    mean, covariance, _ = dense(state.model, *rows("gaussian", chosen))
    expected = np.stack([covariance] * 2, axis=-1)
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), (mean, expected))
    assert_trees_close(gp.predict(state, X_TEST), (mean, np.diagonal(expected).T))


@each_method
def test_with_nothing_pruned_it_is_the_dense_gp(method):
    state, info = learnt(method, "gaussian", FEW)
    assert_dense(state)
    assert info.mean.shape == info.variance.shape == state.dictionary.targets.shape == (CAPACITY, 2)
    assert_array_equal(state.dictionary.targets, rows("gaussian", FEW)[1])
    expected = dense(state.model, *rows("gaussian", FEW))[2]
    assert_allclose(info.log_density.sum(), expected, rtol=1e-8)


@pytest.mark.parametrize("name", gp.objectives.__all__)
@pytest.mark.slow
def test_with_nothing_pruned_each_objective_is_the_dense_one(name):
    sogp, data = model("sogp", "gaussian"), rows("gaussian", FEW)
    assert_allclose(
        getattr(gp.objectives, name)(sogp, *data) * CAPACITY, dense(sogp, *data)[2], 1e-7
    )


@pytest.mark.parametrize(("method", "kind"), CASES[3:])
@pytest.mark.slow
def test_with_nothing_pruned_it_is_dense_moment_matching(method, kind):
    inputs, targets, _ = rows(kind, FEW)
    state, info = gp.update(start(model(method, kind)), inputs, targets)
    expected = filtered(state.model, kind, inputs, targets)
    assert_trees_close((*gp.predict(state, X_TEST), info.log_density), expected, 1e-4)


def test_the_exact_objective_under_a_likelihood_is_dense_moment_matching():
    sogp, (inputs, targets, _) = model("sogp", "bernoulli"), rows("bernoulli", slice(60))
    expected = filtered(sogp, "bernoulli", inputs[1:], targets[1:])[2].mean()
    assert_allclose(gp.objectives.exact(sogp, inputs, np.r_[2, targets[1:]]), expected, rtol=1e-7)


@each_case
@pytest.mark.filterwarnings("ignore:.*lack some of their targets")
def test_update_is_the_scan_and_bad_rows_leave_no_trace(method, kind):
    inputs, targets, weights = (part.copy() for part in rows(kind))
    bad = [0, 30, 31, 100, 150, 200]
    weights[bad[:4]] = 0, -1, np.nan, np.inf
    targets[(bad[4], 1)[: targets.ndim]] = np.nan
    targets[bad[5]] = {"bernoulli": 2, "poisson": 0.5, "own": -1}.get(kind, np.inf)
    empty = start(model(method, kind))
    state, info = jax.device_get(gp.update(empty, inputs, targets, weights))
    scanned, scanned_info = jax.lax.scan(gp.step, empty, (inputs, targets, weights))
    clean, _ = gp.update(empty, *(np.delete(part, bad, 0) for part in rows(kind)))

    assert_array_equal(info.status[bad], [gp.Status.ZERO_WEIGHT] + [gp.Status.NON_FINITE] * 5)
    assert_array_equal(info.log_density[bad], 0)
    assert state.num_seen == (CAPACITY if method == "exact" else len(inputs) - len(bad))
    assert_trees_close(info, scanned_info, 1e-7)
    for other in (scanned, clean):
        assert kept_rows(other) == kept_rows(state)
        assert_trees_close(gp.predict(other, X_TEST), gp.predict(state, X_TEST), 1e-7)


def test_a_row_that_lacks_a_target_gets_a_warning_whose_remedy_learns_the_others():
    inputs, targets, _ = rows("gaussian", FEW)
    targets = np.where(np.arange(2 * CAPACITY).reshape(-1, 2) % 3, targets, np.nan)
    state = learnt("sogp", "gaussian", FEW)[0]
    for verb in (gp.update, gp.absorb):
        with pytest.warns(UserWarning, match=r"8 row\(s\) lack some.*a state for each output"):
            verb(state, inputs, targets)

    empty = gp.init(gp.ExactGP(RBF(), NOISE, capacity=CAPACITY), 2)
    states, _ = jax.vmap(gp.update, in_axes=(None, None, 1))(empty, inputs, targets)
    means, _ = jax.vmap(gp.predict, in_axes=(0, None))(states, X_TEST)
    for mean, y in zip(means, targets.T, strict=True):
        known = np.isfinite(y)
        assert_allclose(mean, dense_posterior(RBF(), NOISE, inputs[known], y[known], X_TEST)[0])


@pytest.mark.parametrize("seed", range(5))
def test_pog_lets_go_of_early_outliers_that_passed_for_signal(seed):
    inputs, targets = stream(3000, seed)
    targets[:5] += 2.5
    pog = gp.POG(RBF(1.5), 0.01, capacity=50, likelihood=StudentT())
    state, _ = gp.update(gp.init(pog, 2), inputs, targets)
    assert np.mean((gp.predict(state, inputs)[0] - surface(inputs)) ** 2) < 0.01


@each_case
def test_info_is_the_prediction_of_the_target(method, kind):
    state, _ = learnt(method, kind)
    _, info = gp.update(state, X_TEST[:1], rows(kind)[1][:1])
    assert_trees_close(info[:2], [part[:1] for part in gp.predict(state, X_TEST, noise=True)])


@pytest.mark.parametrize("method", ["sogp", "pog"])
def test_equal_outputs_keep_the_rows_of_one(method):
    single, (inputs, targets, weights) = (
        METHODS[method](RBF(), NOISE, capacity=50),
        rows("gaussian"),
    )
    one, _ = gp.update(gp.init(single, 2), inputs, targets[:, 1], weights)
    two, _ = gp.update(gp.init(single, 2, num_outputs=2), inputs, targets[:, [1, 1]], weights)
    assert kept_rows(two) == kept_rows(one)
    assert_allclose(gp.predict(two, X_TEST)[0][:, 1], gp.predict(one, X_TEST)[0], atol=1e-8)


def test_a_weight_of_two_is_nearly_a_row_given_twice_where_there_is_no_noise_variance():
    state, _ = learnt("sogp", "poisson")
    before = gp.predict(state, X[:1])[0]
    twice = gp.predict(gp.update(state, X[[0, 0]], [6, 6])[0], X[:1])[0]
    weighted = gp.predict(gp.update(state, X[:1], [6], [2])[0], X[:1])[0]
    assert_allclose(weighted - before, twice - before, rtol=0.02)


@pytest.mark.parametrize("method", ["sogp", "pog"])
def test_rebase_and_merge_are_exact_while_nothing_is_pruned(method):
    merged = gp.merge([learnt(method, "gaussian", part)[0] for part in (FIRST, SECOND)])
    assert_dense(merged)
    mean = gp.means.Linear([[1.0, 2.0], [0.0, -1.0]], [3.0, 0.0])
    assert_dense(gp.rebase(merged, merged.model.replace(mean=mean, noise_variance=0.2)))


def test_sites_survive_rebase_and_merge_and_ignore_an_unused_noise_variance():
    whole, _ = learnt("sogp", "bernoulli", FEW)
    moved = gp.rebase(whole, whole.model.replace(noise_variance=9.0, capacity=CAPACITY + 1))
    assert_trees_close(gp.predict(moved, X_TEST), gp.predict(whole, X_TEST), 1e-7)
    prior = gp.init(whole.model, dictionary=whole.dictionary)
    halves = [gp.absorb(prior, *rows("bernoulli", slice(i, None, 2))) for i in (0, 1)]
    expected = gp.absorb(prior, *rows("bernoulli"))
    assert_trees_close(gp.predict(gp.merge(halves), X_TEST), gp.predict(expected, X_TEST), 0.1)


@pytest.mark.parametrize("kind", ["gaussian", "bernoulli"])
def test_absorb_is_update_on_a_closed_dictionary(kind):
    closed = gp.rebase(
        (state := learnt("sogp", kind, FEW)[0]), state.model.replace(novelty_tol=1.0)
    )
    inputs, targets, weights = rows(kind)
    weights = np.where(np.arange(len(weights)) % 7, weights, 0)
    absorbed, (expected, _) = (
        f(s, inputs, targets, weights) for f, s in [(gp.absorb, state), (gp.update, closed)]
    )
    assert absorbed.num_seen == expected.num_seen
    assert absorbed.model.novelty_tol is None
    assert_trees_close(gp.predict(absorbed, X_TEST), gp.predict(expected, X_TEST), 1e-7)


@pytest.mark.slow
def test_draws_follow_the_posterior_and_outputs_are_independent():
    state, _ = learnt("sogp", "gaussian", FEW)
    keys = jax.random.split(jax.random.key(0), 600)
    draws = np.asarray(jax.jit(lambda: jax.lax.map(lambda k: gp.sample(state, k)(X_TEST), keys))())
    mean, variance = gp.predict(state, X_TEST)
    scores = (draws - mean) / np.sqrt(variance)
    assert_allclose(scores.mean(axis=0), 0, atol=0.17)
    assert_allclose(scores.var(axis=0), 1, atol=0.25)
    assert_allclose((scores[..., 0] * scores[..., 1]).mean(axis=0), 0, atol=0.17)


@pytest.mark.parametrize(
    ("method", "kind", "count"),
    [(*CASES[0], LONG), *((*case, 120) for case in (CASES[1], *CASES[4:6], CASES[7]))],
)
@pytest.mark.slow
def test_gradients_match_finite_differences(method, kind, count):
    """In every leaf of the model and in the weights, past a skipped row and POG's refresh."""
    inputs, targets, weights = rows(kind, np.arange(count) % len(X))
    targets[20] = np.nan

    def score(model, weights):
        return gp.update(start(model), inputs, targets, weights)[1].log_density.sum()

    at, rng = (model(method, kind), weights), np.random.default_rng(0)
    gradient = jax.jit(jax.grad(score, (0, 1)))(*at)
    for _ in range(3):
        nudge = jax.tree.map(lambda leaf: 1e-6 * rng.normal(size=np.shape(leaf)), at)
        up, down = (score(*jax.tree.map(move, at, nudge)) for move in (np.add, np.subtract))
        slope = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(nudge)))
        assert_allclose(slope, (up - down) / 2, rtol=1e-4)


@pytest.mark.slow
def test_second_derivatives_of_a_long_stream_under_vmap():
    """All but a few rows have no weight, so the oracle is the dense GP of those."""
    inputs, targets, _ = rows("student", np.arange(LONG) % len(X))
    weights = np.zeros(LONG)
    weights[[*range(8), 500, 501, 900, -1]] = 1

    def score(noise):
        exact = gp.ExactGP(RBF(), noise, capacity=CAPACITY)
        return CAPACITY * gp.objectives.prequential(exact, inputs, targets, weights)

    noises = np.array([0.1, 0.7])
    curvatures = jax.jit(jax.vmap(jax.hessian(score)))(noises)
    spectrum, vectors = np.linalg.eigh(gram(RBF(), inputs[weights > 0]))
    totals, squares = spectrum + noises[:, None], (targets[weights > 0] @ vectors) ** 2
    assert_allclose(curvatures, (0.5 / totals**2 - squares / totals**3).sum(axis=1), rtol=1e-7)


@pytest.mark.parametrize("kind", ["gaussian", *LIKELIHOODS])
@each_method
@pytest.mark.slow
def test_every_verb_traces_in_float32_under_vmap(method, kind):
    fading = model(method, kind, **{} if method == "exact" else {"half_life": 50})
    data = [np.stack([part[:5]] * 2).astype(np.float32) for part in rows(kind)]

    def verbs(state, key, *data):
        state, info = gp.step(state, tuple(part[0] for part in data))
        moved, inputs = gp.rebase(state, state.model), data[0]
        return moved, info, gp.predict(moved, inputs, True), gp.sample(moved, key)(inputs)

    state = jax.eval_shape(lambda: start(fading, np.float32))
    with jax.numpy_dtype_promotion("strict"):
        fleet = jax.jit(jax.vmap(verbs, (None, None, 0, 0, 0)))
        lowered = fleet.lower(state, jax.random.key(0), *data)
    assert np.dtype(float) not in {leaf.dtype for leaf in jax.tree.leaves(lowered.out_info)}
    assert_products_are_precise(lowered)


def test_float32_follows_float64_past_a_huge_outlier():
    inputs, targets, weights = rows("student", slice(40))  # later, rounding decides a swap
    targets, sogp = np.r_[1e9, targets[1:]], model("sogp", "student", half_life=500)
    states = [gp.update(start(sogp, dtype), inputs, targets, weights)[0] for dtype in "fd"]
    assert_trees_close(*(gp.predict(state, X_TEST) for state in states), 0.02)


@pytest.mark.slow
def test_adaptive_tunes_under_outliers():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-20, 20, (1500, 1))
    clean = 5 * np.sinc(inputs[:, 0] / 10)
    targets = np.where(rng.random(1500) < 0.05, 1e6, clean + 0.3 * rng.normal(size=1500))
    sogp = gp.SOGP(RBF(100.0), 1.0, capacity=20, likelihood=StudentT())
    state, _ = gp.update(gp.init(gp.Adaptive(sogp), 1), inputs, targets)
    assert 0.03 < state.model.noise_variance < 0.2
    assert state.model.likelihood.degrees == 4
    assert np.abs(gp.predict(state, inputs)[0] - clean).mean() < 0.06


@pytest.mark.slow
def test_adaptive_tunes_a_mean_over_weighted_outputs():
    rng = np.random.default_rng(0)
    inputs, weights = rng.uniform(-3, 3, (4200, 1)), rng.choice([0.1, 1.0], 4200)
    clean = np.sin(2 * inputs) * [1, -1] + [2, -1]
    targets = clean + 0.1 * rng.normal(size=(4200, 2)) / weights[:, None] ** 0.5
    sogp = gp.SOGP(RBF(5.0), 1.0, capacity=20, mean=gp.means.Constant([0.0, 0.0]))
    state, _ = gp.update(gp.init(gp.Adaptive(sogp), 1, num_outputs=2), inputs, targets, weights)
    assert_allclose(state.model.noise_variance, 0.01, rtol=0.15)
    assert_allclose(state.model.mean.value, [2, -1], atol=0.6)
    assert np.abs(gp.predict(state, inputs)[0] - clean).mean() < 0.012


class Spring(eqx.Module):
    stiffness: jax.Array
    power: int = 1
    rest: float = 0.5

    def __call__(self, x):
        return -self.stiffness * sum(x[0] - self.rest for _ in range(self.power))


def test_fit_trains_the_arrays_of_a_mean_and_leaves_its_python_numbers():
    inputs, _, weights = rows("gaussian", slice(40))
    targets = -3 * (inputs[:, 0] - 0.5) + 0.01 * np.random.default_rng(0).normal(size=40)
    sogp = gp.SOGP(RBF(0.3), capacity=CAPACITY, mean=Spring(jnp.array(1.0)))
    tuned, _ = gp.fit(sogp, inputs, targets, gp.objectives.exact, weights=weights)
    assert_allclose(tuned.mean.stiffness, 3, rtol=0.02)
    assert (tuned.mean.power, tuned.mean.rest) == (1, 0.5)


def test_fit_trains_a_classifier_and_warns_of_labels_that_it_skips():
    inputs, labels, _ = rows("bernoulli", slice(60))
    sogp = model("sogp", "bernoulli").replace(kernel=RBF(0.3))
    with pytest.warns(UserWarning, match="skips 1 row.*-1.0 in row 0"):
        tuned, history = gp.fit(sogp, inputs, np.r_[-1, labels[1:]], gp.objectives.exact, steps=30)
    assert history.objective[-1] > history.objective[0] + 0.02
    assert tuned.kernel.lengthscale > 0.6
    assert tuned.log_noise_variance == sogp.log_noise_variance


class Deep(gp.kernels.Kernel):
    features: eqx.Module

    def formula(self, x1, x2):
        return jnp.exp(-jnp.sum((self.features(x1) - self.features(x2)) ** 2))


def layered(seed):
    nn, key = eqx.nn, jax.random.key(seed)
    hidden = [nn.Linear(2, 3, key=key), nn.LayerNorm(3), nn.Lambda(jax.nn.gelu)]
    return nn.Sequential([*hidden, nn.Dropout(inference=True), nn.Linear(3, "scalar", key=key)])


OWN_CODE = {
    "networks": lambda s: {"kernel": gp.kernels.Transformed(RBF(), layered(s)), "mean": layered(s)},
    "a network in a kernel": lambda s: {"kernel": RBF() + Deep(network(s))},
    "a function and a likelihood": lambda s: {"mean": jnp.sum, "likelihood": Exponential(s * 1.0)},
}


@pytest.mark.parametrize("name", OWN_CODE)
def test_own_code_works_as_it_is_built_and_is_given_again_to_load(name, tmp_path):
    parts, path = OWN_CODE[name](0), tmp_path / "model"
    state = gp.init(gp.Adaptive(gp.POG(**{"kernel": RBF()} | parts, capacity=4)), 2)
    mean, variance = gp.predict(state, X_TEST)
    assert_allclose(mean, [parts.get("mean", lambda x: 0)(x) for x in X_TEST], atol=1e-12)
    assert_allclose(variance, [parts.get("kernel", RBF())(x, x) for x in X_TEST])
    gp.save(path, state)
    with pytest.raises(ValueError, match=f"{min(parts)}=\\.\\.\\."):
        gp.load(path)
    assert eqx.tree_equal(gp.load(path, **OWN_CODE[name](1)), state)


@each_case
def test_a_state_goes_on_from_a_file_or_a_pickle(method, kind, tmp_path):
    state, _ = learnt(method, kind, slice(100))
    gp.save(tmp_path / "model", state)
    code = {
        "gaussian": {"kernel": model(method, kind).kernel},
        "own": {"likelihood": Exponential(0.0)},
    }
    for copy in (
        gp.load(tmp_path / "model", **code.get(kind, {})),
        pickle.loads(pickle.dumps(state)),
    ):
        resumed, _ = gp.update(copy, *rows(kind, slice(100, None)))
        assert_trees_close(gp.predict(resumed, X_TEST), gp.predict(learnt(method, kind)[0], X_TEST))


def labelled():
    return learnt("sogp", "bernoulli")[0]


def two_outputs():
    return start(model("sogp", "gaussian"))


REFUSALS = {
    "gives each target its own": lambda: gp.init(labelled().model, 2, num_outputs=2),
    "closed form for Gaussian": lambda: gp.objectives.projected(labelled().model, X, X[:, 0] > 0),
    "not the function plus noise": lambda: gp.predict(labelled(), X_TEST, True, True),
    "different meanings": lambda: gp.rebase(labelled(), labelled().model.replace(likelihood=None)),
    "must hold 2 targets": lambda: gp.update(two_outputs(), X, X[:, 0]),
    r"y of shape \(2,\)": lambda: gp.step(two_outputs(), (X[0], 1.0)),
    "num_outputs=...": lambda: gp.update(labelled(), X, X),
    "weights must hold one number": lambda: gp.update(two_outputs(), X, X, X),
    "pass `num_outputs`": lambda: gp.init(model("sogp", "gaussian"), 2),
    "num_outputs must be at least 1": lambda: gp.init(gp.SOGP(RBF()), 2, num_outputs=0),
    "3 weight": lambda: gp.init(gp.SOGP(RBF(), mean=gp.means.Linear([1, 2, 3])), 2),
    "mean must be a function": lambda: gp.SOGP(RBF(), mean=3.0),
    "transform must be a function": lambda: gp.kernels.Transformed(RBF(), eqx.nn.MLP),
    "a kernel and then a transform": lambda: gp.kernels.Transformed(jnp.sin, RBF()),
    "likelihood must be an object": lambda: gp.POG(RBF(), likelihood=Bernoulli),
    "degrees must be positive": lambda: StudentT(0),
    "value must be finite": lambda: gp.means.Constant(np.nan),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_has_no_sound_meaning_is_refused_with_the_reason(message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSALS[message]()
