import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr
from sklearn.utils.estimator_checks import (
    check_estimator,
)

import jaxgp_online as gp

RNG = np.random.default_rng(0)
X, X_TEST, LOTTERY = RNG.uniform(-2, 2, (1100, 2)), RNG.uniform(-2, 2, (500, 2)), RNG.random(1100)


def chance(X, shift=0.0):
    return ndtr(2.5 * np.sin(X[:, 0]) * np.cos(X[:, 1]) + shift)


LABELS = np.where(chance(X) > LOTTERY, "yes", "no")


def classifier(**options):
    return gp.OnlineGPClassifier(capacity=30, **options)


@functools.cache
def fitted():
    return classifier().fit(X, LABELS)


def divergence(truth, predicted):
    pairs = (truth, predicted), (1 - truth, 1 - predicted)
    return sum(np.mean(p * np.log(p / q)) for p, q in pairs)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    results = check_estimator(classifier(), on_fail=None)
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_its_probabilities_are_near_the_true_ones():
    probabilities = fitted().predict_proba(X_TEST)
    assert list(fitted().classes_) == ["no", "yes"]
    assert_allclose(probabilities.sum(axis=1), 1)
    assert divergence(chance(X_TEST), probabilities[:, 1]) < 0.02
    assert_array_equal(fitted().predict(X_TEST) == "yes", probabilities[:, 1] > 0.5)


def test_a_rare_class_keeps_its_share():
    model = classifier().fit(X, chance(X, -3.5) > LOTTERY)
    assert model.classes_.dtype == bool
    assert_allclose(model.predict_proba(X_TEST)[:, 1].mean(), chance(X_TEST, -3.5).mean(), rtol=0.5)


@pytest.mark.slow
def test_single_rows_files_and_pickles_give_the_same_model(tmp_path):
    model = classifier()
    assert (model.predict_proba_one(X[0]), model.predict_one(X[0])) == ({}, None)
    gp.save(
        tmp_path / "model", model.partial_fit(X[:1000], pd.Series(LABELS[:1000], dtype="category"))
    )
    model = pickle.loads(pickle.dumps(gp.load(tmp_path / "model")))
    for x, label in zip(X[1000:], LABELS[1000:], strict=True):
        model.learn_one(x, label)
    expected = classifier().partial_fit(X, LABELS).predict_proba(X_TEST)
    assert_allclose(model.predict_proba(X_TEST), expected, atol=1e-7)
    assert model.predict_proba_one(X_TEST[0]) == pytest.approx(
        dict(no=expected[0, 0], yes=expected[0, 1])
    )


def test_a_class_may_first_appear_late():
    def labels(X):
        return np.where(X[:, 0] > 1, 7, X[:, 1] > 0)

    early = X[X[:, 0] < 1][:130]
    model = classifier().partial_fit(early, labels(early), classes=[0, 1, 9])
    model.learn_one([1.5, 0.0], 7)
    assert_array_equal(model.classes_, [0, 1, 7, 9])
    assert model.predict_proba(X_TEST).min() > 0
    model.partial_fit(X[-130:], labels(X[-130:]))
    assert model.score(X_TEST, labels(X_TEST)) > 0.9


def test_weights_move_the_probabilities_and_a_missing_label_is_skipped():
    labels = np.where(LOTTERY < 0.5, "a", "b").astype(object)[:270]
    labels[:10] = None
    model = classifier().fit(X[:270], labels, np.where(labels == "a", 3.0, 1.0))
    assert model.n_samples_seen_ == 260
    assert_allclose(model.predict_proba(X_TEST)[:, 0].mean(), 0.75, atol=0.07)


def test_a_half_life_follows_a_flip():
    labels = (np.sign(X[:700, 0]) * np.repeat([1, -1], [400, 300])).astype(int)
    assert (
        classifier(half_life=100).fit(X[:700], labels).score(X_TEST, -np.sign(X_TEST[:, 0])) > 0.9
    )


@pytest.mark.parametrize(
    ("y", "message"), [(LOTTERY, "continuous"), (np.arange(1100), "limit is 128")]
)
def test_targets_that_are_no_classes_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(X, y)


@pytest.mark.slow
def test_a_flip_is_followed_with_no_setting_and_a_stream_sorted_by_class_is_no_flip():
    flipped = (np.sign(X[:800, 0] - 1) * np.repeat([1, -1], 400)).astype(int)
    assert (
        classifier().partial_fit(X[:800], flipped).score(X_TEST, -np.sign(X_TEST[:, 0] - 1)) > 0.95
    )
    order = np.argsort(LABELS[:800])
    model = classifier().partial_fit(X[order], LABELS[order])
    assert divergence(chance(X_TEST), model.predict_proba(X_TEST)[:, 1]) < 0.05


def test_the_common_scale_of_the_weights_does_not_matter():
    model = classifier().fit(X, LABELS, np.full(len(X), 1 / len(X)))
    assert_allclose(model.predict_proba(X_TEST), fitted().predict_proba(X_TEST), atol=1e-4)
