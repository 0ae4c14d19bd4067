"""`merge`: joining states that learnt disjoint rows."""

import jax
import numpy as np
import pytest
from oracles import dense_posterior

import jaxgp_online as gp

pytestmark = pytest.mark.usefixtures("overfilling")

KERNEL, NOISE = gp.kernels.RBF([1.0, 1.5, 2.0], 1.3), 0.1
MODELS = {
    "sogp": gp.SOGP(KERNEL, NOISE, capacity=12),
    "pog": gp.POG(KERNEL, NOISE, capacity=12),
    "exact": gp.ExactGP(KERNEL, NOISE, capacity=12),
}
Z, TEST = np.random.default_rng(1).uniform(-2, 2, (2, 12, 3))
each_method = pytest.mark.parametrize("method", MODELS)


def rows(count, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (count, 3))
    return X, np.sin(X).sum(1) + 0.3 * random.normal(size=count)


def learn(model, X, y, dtype=None):
    return gp.update(gp.init(model, X.shape[1], dtype), X, y)[0]


def shards(model, X, y, cuts, dtype=None):
    parts = zip(np.split(X, cuts), np.split(y, cuts), strict=True)
    return [learn(model, *part, dtype) for part in parts]


def posterior(state, X=TEST):
    return gp.predict(state, X, full_cov=True)


def squared_error(state, X, y):
    return np.mean((np.asarray(gp.predict(state, X)[0]) - y) ** 2)


def assert_close(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=0, equal_nan=False)


@each_method
@pytest.mark.parametrize("cuts", [[], [5], [2, 3, 7, 11], [0], [12]], ids=str)
def test_with_nothing_pruned_it_equals_one_stream(method, cuts):
    model, (X, y) = MODELS[method], rows(12)
    merged, single = gp.merge(shards(model, X, y, cuts)), learn(model, X, y)
    assert merged.size == merged.num_seen == 12
    assert_close(merged.dictionary, single.dictionary, 0)
    assert_close(posterior(merged), posterior(single), 1e-8)
    assert_close(posterior(merged), dense_posterior(KERNEL, NOISE, X, y, TEST), 1e-7)


@each_method
@pytest.mark.parametrize("count", [0, 8])
def test_the_merged_state_goes_on_learning(method, count):
    X, y = rows(12)
    merged = gp.merge(shards(MODELS[method], X[:count], y[:count], 2))
    assert merged.size == merged.num_seen == count
    state, _ = gp.update(merged, X[count:], y[count:])
    assert_close(posterior(state), dense_posterior(KERNEL, NOISE, X, y, TEST), 1e-7)


@each_method
def test_an_empty_state_changes_nothing_in_a_pruned_one(method):
    state, empty = learn(MODELS[method], *rows(500)), gp.init(MODELS[method], 3)
    assert_close(posterior(gp.merge([empty, state])), posterior(state), 1e-8)


@each_method
def test_inputs_that_both_shards_saw_count_twice(method):
    X, y = np.tile(Z[:5], (2, 1)), rows(10)[1]
    merged = gp.merge(shards(MODELS[method], X, y, 2))
    assert_close(posterior(merged), dense_posterior(KERNEL, NOISE, X, y, TEST), 1e-7)


def test_sogp_is_exact_on_a_few_inputs_seen_many_times():
    X, y = np.repeat(Z, 10, axis=0), rows(120)[1]
    merged = gp.merge(shards(MODELS["sogp"], X, y, 2))
    assert_close(posterior(merged), dense_posterior(KERNEL, NOISE, X, y, TEST), 1e-7)


def test_shards_that_share_a_dictionary_equal_one_absorb():
    X, y = rows(3000)
    start, shuffled = (gp.init(MODELS["sogp"], dictionary=points) for points in (Z, Z[::-1]))
    merged = gp.merge([gp.absorb(start, X[:700], y[:700]), gp.absorb(shuffled, X[700:], y[700:])])
    assert (merged.size, merged.num_seen) == (12, 3000)
    assert_close(posterior(merged), posterior(gp.absorb(start, X, y)), 1e-8)


def test_pog_prunes_to_the_exact_gp_on_some_of_the_pooled_rows():
    X, y = rows(200)
    merged = gp.merge(shards(MODELS["pog"], X, y, 2))
    kept = np.asarray(merged.dictionary.rows)
    assert merged.size == 12 and kept.min() < 100 <= kept.max()
    assert_close(posterior(merged), dense_posterior(KERNEL, NOISE, X[kept], y[kept], TEST), 1e-7)


def test_a_full_exact_gp_keeps_the_first_rows_as_one_stream_does():
    model, (X, y) = MODELS["exact"], rows(30)
    merged = gp.merge(shards(model, X, y, [8]))
    assert merged.num_seen == 12
    assert_close(posterior(merged), posterior(learn(model, X, y)), 1e-8)


def test_pruned_sogp_shards_do_about_as_well_as_one_stream():
    model, (X_test, y_test), errors = MODELS["sogp"], rows(500, seed=99), []
    for X, y in (rows(2000, seed) for seed in range(10)):
        states = gp.merge(shards(model, X, y, 4)), learn(model, X, y)
        errors.append([squared_error(state, X_test, y_test) for state in states])
    merged, single = np.mean(errors, axis=0)
    assert merged < 1.15 * single


def test_a_sogp_shard_leaves_a_distant_region_alone():
    X, y = rows(3000)
    busy, quiet = learn(MODELS["sogp"], X + 100, y), learn(MODELS["sogp"], Z[:1], np.array([500.0]))
    assert_close(posterior(gp.merge([busy, quiet])), posterior(quiet), 1e-7)


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_four_sogp_shards_of_kin40k_come_close_to_one_stream(dataset):
    X, y, X_test, y_test = dataset("kin40k")
    X, X_test = ((part - X.mean(0)) / X.std(0) for part in (X, X_test))
    y, y_test = ((part - y.mean()) / y.std() for part in (y, y_test))
    kernel = gp.kernels.RBF([3.131, 2.998, 1.485, 1.935, 1.682, 1.412, 1.417, 2.057], 1.732)
    model = gp.SOGP(kernel, 0.00908, capacity=200)
    merged, single = gp.merge(shards(model, X, y, 4)), learn(model, X, y)
    assert (merged.size, merged.num_seen) == (200, 36_000)
    assert squared_error(merged, X_test, y_test) <= 1.15 * squared_error(single, X_test, y_test)


def test_float32_under_jit():
    X, y = rows(12)
    result = posterior(jax.jit(gp.merge)(shards(MODELS["sogp"], X, y, 2, np.float32)))
    assert result[0].dtype == np.float32
    assert_close(result, dense_posterior(KERNEL, NOISE, X, y, TEST), 2e-3)


@pytest.mark.parametrize(
    ("model", "dtype", "message"),
    [
        (MODELS["sogp"].replace(noise_variance=0.2), None, "rebase"),
        (MODELS["sogp"].replace(kernel=KERNEL.replace(variance=1.0)), None, "rebase"),
        (MODELS["sogp"].replace(capacity=13), None, "rebase"),
        (MODELS["pog"], None, "SOGP and POG"),
        (MODELS["sogp"].replace(half_life=10), None, "half_life"),
        (MODELS["sogp"], np.float32, "precision"),
    ],
)
def test_unlike_states_are_refused(model, dtype, message):
    states = [gp.init(MODELS["sogp"], 3), gp.init(model, 3, dtype)]
    with pytest.raises(ValueError, match=message):
        gp.merge(states)


def test_bad_arguments_are_named():
    state = gp.init(MODELS["sogp"], 3)
    with pytest.raises(TypeError, match="list of states"):
        gp.merge(state)
    with pytest.raises(ValueError, match="at least one"):
        gp.merge([])
    with pytest.raises(TypeError, match="Expected a state"):
        gp.merge([state, state.model])
