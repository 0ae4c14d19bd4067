"""Time in the estimators' model: which column it is, and what follows from having one."""

import contextlib
import copy
import functools
import io
import pickle
from itertools import pairwise

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import CAPACITY, coverage, moments, regressor

import jaxgp_online as gp
from jaxgp_online._command.main import main

NOISE = 0.1


def wandering(count, seed=0):
    """A step, an input, and a target that is a line in the input plus a level that wanders."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=count), "step": np.arange(count, dtype=float)})
    level = np.cumsum(0.2 * rng.normal(size=count))
    return X, X["x"].to_numpy() + level + NOISE * rng.normal(size=count)


X, y = wandering(300)
DAYS = pd.date_range("2021-03-01", periods=300)
QUERIES = pd.DataFrame({"x": [0.5, -1, 0, 1, 0.2, 0.2], "step": [20.5, 150, 299, 303, 330, 331]})
FEW = 60  # rows, which are enough to choose a time


@functools.cache
def _fitted():
    return regressor().fit(X, y)


def fitted():
    return copy.deepcopy(_fitted())


def rmse(predicted, actual):
    return np.sqrt(np.mean((predicted - actual) ** 2))


def labeller(**options):
    return gp.OnlineGPClassifier(capacity=CAPACITY, **options)


def tables():
    """Each with the time that a set of its rows should get."""
    first, rng = X[:FEW], np.random.default_rng(1)
    shops = np.repeat(["north", "south", "west"], FEW // 3)
    weeks = np.tile(np.arange(FEW // 3), 3)
    return {
        "a date before a rising number": (first.assign(day=DAYS[:FEW]), "day"),
        "a date in no order": (first.assign(day=rng.permutation(DAYS[:FEW])), "day"),
        "a rising number": (first, "step"),
        "a number with ties": (first.assign(step=first["step"] // 4), "step"),
        "a number that rises in each category": (first.assign(step=weeks, shop=shops), "step"),
        "a number that starts again": (first.assign(step=weeks), None),
        "a falling number": (first.assign(step=-first["step"]), None),
        "a constant": (first.assign(step=1.0), None),
        "an array": (first.to_numpy(), 1),
    }


@pytest.mark.parametrize(("table", "time"), tables().values(), ids=tables())
def test_the_time_is_a_date_or_else_a_number_that_never_falls(table, time):
    assert regressor().fit(table, y[:FEW]).time_ == time


@pytest.mark.parametrize(
    ("make", "targets"), [(regressor, y), (labeller, y > np.median(y[:FEW]))], ids=["y", "labels"]
)
def test_without_such_a_column_only_a_stream_counts_its_rows(make, targets):
    assert make().fit(X[["x"]][:FEW], targets[:FEW]).time_ is None
    assert make().partial_fit(X[["x"]][:FEW], targets[:FEW]).time_ == "rows"
    assert make().partial_fit(X[:FEW], targets[:FEW]).time_ == "step"


@pytest.mark.parametrize("time", ["step", "x", "rows", None])
def test_a_given_time_overrides_the_rule(time):
    table = X[:FEW].assign(day=DAYS[:FEW])
    assert regressor(time=time).fit(table, y[:FEW]).time_ == time
    assert labeller(time=time).partial_fit(table[:20], y[:20] > 0).time_ == time


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("stpe", r"time='stpe' is not a column of the inputs. Give one of \['x', 'step', 'shop'\]"),
        (3, "time=3 is not a column"),
        ("shop", "names a column of categories"),
    ],
)
def test_a_bad_time_is_refused_and_nothing_learnt_is_lost(time, message):
    model = fitted().set_params(time=time)
    with pytest.raises(ValueError, match=message):
        model.fit(X.assign(shop=["north", "south"] * 150), y)
    assert_array_equal(moments(model, QUERIES), moments(fitted(), QUERIES))


def test_the_time_cannot_change_in_the_middle_of_a_stream():
    model = fitted().set_params(time="x")
    with pytest.raises(ValueError, match="time has changed since learning began"):
        model.partial_fit(X[-5:], y[-5:])
    assert model.n_samples_seen_ == 300
    assert model.time_ == "step"


def test_intervals_widen_with_the_distance_from_the_last_row():
    leads = np.array([1, 5, 25, 100, 400])
    _, std = moments(fitted(), pd.DataFrame({"x": 0.0, "step": 299.0 + leads}))
    true = np.sqrt(0.2**2 * leads + NOISE**2)
    assert (np.diff(std) > 0).all()
    # Over longer leads, one path of 300 rows cannot tell a walk from departures that pass.
    assert_allclose(std[:3], true[:3], rtol=0.35)


def test_a_query_among_the_rows_is_answered_from_both_sides():
    is_held = np.arange(300) % 5 == 2
    model = regressor().fit(X[~is_held], y[~is_held])
    mean, std = moments(model, X[is_held])
    # From both neighbours the least error is 0.19, and from the earlier rows alone 0.24.
    assert rmse(mean, y[is_held]) < 0.22
    assert coverage(mean, std, y[is_held]) > 0.88


def test_shuffled_rows_teach_what_ordered_ones_do():
    order = np.random.default_rng(0).permutation(300)
    shuffled = regressor(time="step").fit(X.iloc[order], y[order])
    mean, std = moments(fitted(), QUERIES)
    found_mean, found_std = moments(shuffled, QUERIES)
    assert (abs(found_mean - mean) < std / 2).all()
    assert_allclose(found_std, std, rtol=0.35)


def test_late_rows_fill_their_gap_and_leave_the_present_alone():
    is_late = X["step"].between(100, 139).to_numpy()
    model = regressor().fit(X[~is_late], y[~is_late])
    _, gap_std = moments(model, X[is_late])
    present, present_std = moments(model, QUERIES[2:4])

    model.partial_fit(X[is_late], y[is_late])
    mean, std = moments(model, X[is_late])
    assert model.time_ == "step"
    assert rmse(mean, y[is_late]) < 1.5 * NOISE
    assert std.mean() < gap_std.mean() / 2
    assert (abs(model.predict(QUERIES[2:4]) - present) < present_std / 2).all()


def test_rows_at_equal_times_share_their_level():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "step": np.arange(400) // 5})
    truth = table["x"].to_numpy() + np.cumsum(rng.normal(size=80))[table["step"]]
    is_held = np.arange(400) % 5 == 4
    noisy = truth + NOISE * rng.normal(size=400)
    model = regressor().fit(table[~is_held], noisy[~is_held])
    mean, std = moments(model, table[is_held])
    assert rmse(mean, truth[is_held]) < NOISE
    assert coverage(mean, std, noisy[is_held]) > 0.88


@pytest.mark.parametrize(("columns", "time"), [(["x", "step"], "step"), (["x"], "rows")])
def test_a_stream_does_not_depend_on_how_it_is_cut_into_calls(columns, time):
    table = X[columns]
    whole = regressor().partial_fit(table[:150], y[:150])
    cut = regressor()
    for start, stop in pairwise([0, 1, 7, 50, 97, 120]):
        cut.partial_fit(table[start:stop], y[start:stop])
    for row, target in zip(table[120:150].to_dict("records"), y[120:150], strict=True):
        cut.predict_one(row)
        cut.learn_one(row, target)
    assert whole.time_ == cut.time_ == time
    assert_allclose(moments(cut, QUERIES[columns]), moments(whole, QUERIES[columns]), rtol=1e-6)


def monthly(seed):
    """Twelve years that grow by 1% a month under a season of 20%, with and without noise."""
    months = np.arange(144)
    truth = 100 * 1.01**months * (1 + 0.2 * np.sin(2 * np.pi * months / 12))
    table = pd.DataFrame({"month": pd.date_range("2010-01-01", periods=144, freq="MS")})
    return table, truth, truth * (1 + 0.02 * np.random.default_rng(seed).normal(size=144))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("verb", ["fit", "partial_fit"])
def test_growth_under_a_season_is_carried_two_years_ahead(verb, seed):
    table, truth, values = monthly(seed)
    model = getattr(gp.OnlineGPRegressor(), verb)(table[:120], values[:120])
    assert_allclose(model.predict(table[120:]), truth[120:], rtol=0.06)


def test_a_positive_target_stays_finite_and_sane_far_ahead():
    table, _, values = monthly(0)
    model = gp.OnlineGPRegressor().fit(table[:120], values[:120])
    years = np.array([2030, 2060, 2250])
    far = pd.DataFrame({"month": pd.to_datetime([f"{year}-01-01" for year in years])})
    mean, std = moments(model, far)
    unchecked_growth = 100 * 1.01 ** (12 * (years - 2010))
    assert np.isfinite([mean, std, *model.predict_interval(far)]).all()
    assert (mean > values[:120].min()).all()
    assert (mean < 2 * unchecked_growth).all()


def test_a_positive_target_that_wanders_is_not_blown_up_by_its_own_doubt():
    values = np.exp(y / 2)
    model = regressor().fit(X, values)
    mean, std = moments(model, pd.DataFrame({"x": 0.0, "step": [600, 3000, 1e6, 1e12]}))
    assert np.isfinite(std).all()
    assert (mean > 0).all()
    assert (mean[:2] < values.max()).all()
    assert mean[3] < 2e6 * mean[2]  # in the end, a trend in the logs goes on as a straight line


def test_an_instant_means_the_same_in_any_zone():
    hours = pd.date_range("2023-03-01", periods=400, freq="h", tz="America/New_York")
    routine = np.sin(2 * np.pi * hours.hour.to_numpy() / 24)
    values = routine + NOISE * np.random.default_rng(0).normal(size=400)
    model = regressor().fit(pd.DataFrame({"at": hours[:350]}), values[:350])
    at_home = moments(model, pd.DataFrame({"at": hours[200:]}))
    assert rmse(at_home[0], routine[200:]) < 2 * NOISE
    for zone in ("UTC", "Asia/Kolkata"):
        abroad = moments(model, pd.DataFrame({"at": hours[200:].tz_convert(zone)}))
        assert_allclose(abroad, at_home, rtol=1e-9)


def test_many_wandering_series_are_predicted_no_worse_than_by_their_last_values():
    rng = np.random.default_rng(0)
    levels = 5 * rng.normal(size=60) + np.cumsum(0.5 * rng.normal(size=(20, 60)), axis=0)
    values = levels + 0.5 * rng.normal(size=levels.shape)
    shops = [f"shop {number}" for number in range(60)]
    model, predicted = regressor(), []
    for week, targets in enumerate(values):
        table = pd.DataFrame({"shop": shops, "week": week})
        if week >= 10:
            predicted.append(model.predict(table))
        model.partial_fit(table, targets)
    assert rmse(np.array(predicted), values[10:]) <= rmse(values[9:-1], values[10:])


@pytest.mark.parametrize(
    "columns",
    [["x", "step"], pytest.param(["x"], marks=pytest.mark.slow)],
    ids=["a column", "the row count"],
)
def test_the_jax_function_agrees_with_predict(columns):
    model = fitted() if "step" in columns else regressor().partial_fit(X[columns][:100], y[:100])
    mean, std = moments(model, QUERIES[columns])
    found = jax.jit(model.predict_function())(QUERIES[columns].to_numpy())
    assert_allclose(found, [mean, std**2], rtol=1e-6)


@pytest.mark.parametrize("noise", [True, False])
def test_covariances_agree_with_predict_and_tie_near_times_together(noise):
    mean, std = fitted().predict(QUERIES, return_std=True, noise=noise)
    joint_mean, covariance = fitted().predict(QUERIES, return_cov=True, noise=noise)
    correlation = covariance / np.outer(std, std)
    assert_allclose(joint_mean, mean, rtol=1e-7)
    assert_allclose(correlation.diagonal(), 1, rtol=1e-6)
    assert np.linalg.eigvalsh(correlation).min() > -1e-9
    assert correlation[4, 5] > 0.9
    assert abs(correlation[0, 5]) < 0.1


def test_draws_have_the_predicted_mean_and_covariance():
    mean, covariance = fitted().predict(QUERIES, return_cov=True, noise=False)
    std = np.sqrt(covariance.diagonal())
    scores = (fitted().sample_y(QUERIES, 4000, noise=False) - mean[:, None]) / std[:, None]
    assert_allclose(scores.mean(axis=1), 0, atol=0.06)
    assert_allclose(np.cov(scores), covariance / np.outer(std, std), atol=0.08)


def through_a_file(model, folder):
    gp.save(folder / "model.gp", model)
    return gp.load(folder / "model.gp")


def through_a_pickle(model, folder):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("restored", [through_a_file, through_a_pickle])
@pytest.mark.parametrize("time", ["step", "day", "rows"])
def test_a_restored_model_keeps_its_time_and_learns_on_alike(restored, time, tmp_path):
    table = X.assign(day=DAYS.tz_localize("Europe/Paris"))
    model = regressor(time=time).fit(table[:100], y[:100])
    twin = restored(model, tmp_path)
    assert twin.time_ == time
    assert_allclose(moments(twin, table[90:130]), moments(model, table[90:130]), rtol=1e-9)
    for each in (model, twin):
        each.partial_fit(table[100:120], y[100:120])
    assert_allclose(moments(twin, table[90:130]), moments(model, table[90:130]), rtol=1e-7)


def learn(folder, *options):
    """The exit status and stderr of `learn`, on a file that has a date and a rising number."""
    X[:FEW].assign(day=DAYS[:FEW], y=y[:FEW]).to_csv(folder / "rows.csv", index=False)
    arguments = "learn", folder / "rows.csv", "--model", folder / "m.gp", "--capacity", CAPACITY
    err = io.StringIO()
    with contextlib.redirect_stderr(err):
        try:
            status = main(list(map(str, (*arguments, *options))))
        except SystemExit as stop:
            status = stop.code
    return status, err.getvalue()


@pytest.mark.parametrize(
    ("word", "time"),
    [("auto", "day"), ("rows", "rows"), ("none", None), ("step", "step"), (2, "step")],
)
def test_the_command_takes_the_time_that_it_is_given(word, time, tmp_path):
    status, err = learn(tmp_path, "--time", word)
    assert status == 0, err
    assert gp.load(tmp_path / "m.gp").time_ == time


def test_the_command_refuses_a_time_that_is_no_column(tmp_path):
    status, err = learn(tmp_path, "--time", "stpe")
    assert status != 0
    assert "--time" in err
    assert "stpe" in err
    assert not (tmp_path / "m.gp").exists()


def test_the_command_keeps_the_time_that_a_model_was_made_with(tmp_path):
    assert learn(tmp_path, "--time", "step")[0] == 0
    saved = (tmp_path / "m.gp").read_bytes()
    status, err = learn(tmp_path, "--time", "none")
    assert status != 0
    assert "was made with time='step'" in err
    assert (tmp_path / "m.gp").read_bytes() == saved


def test_counts_that_die_away_stay_positive_although_a_few_were_zero():
    rng, years = np.random.default_rng(0), np.arange(200.0)[:, None]
    counts = rng.poisson(5000 * np.exp(-years[:, 0] / 30 + 0.2 * rng.normal(size=200)))
    counts[[150, 170]] = 0
    mean = gp.OnlineGPRegressor(capacity=20).fit(years, counts).predict(200 + years[:40])
    assert 0 < mean.min() < mean.max() < 20


def test_a_few_years_that_never_fall_are_a_time():
    rng, years = np.random.default_rng(0), np.repeat(np.arange(2000, 2005), 20)
    table = {"x": rng.normal(size=100), "year": years}
    assert gp.OnlineGPRegressor(capacity=20).fit(table, years + table["x"]).time_ == "year"
