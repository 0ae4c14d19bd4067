"""Regressors used from several threads and processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import jax
import pytest
from regressor_cases import X_TEST, error, fitted, rows, y

from jaxgp_online._base.host import on_host

PRELUDE = """
import os, signal, sys, threading, warnings
import jax, numpy as np, jaxgp_online as gp
X = np.random.default_rng(0).uniform(-2, 2, (1500, 2))
y = np.sin(2 * X[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=1500)
Regressor = gp.OnlineGPRegressor
"""


def printed(script, **environment):
    command, environment = [sys.executable, "-c", PRELUDE + script], os.environ | environment
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=100)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_overlapping_calls_leave_blas_as_it_was():
    script = """
from threadpoolctl import threadpool_info
from jaxgp_online._online.stream import sets
counts = lambda: [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
before, tune, (a_in, b_in, a_out) = counts(), sets.tune, (threading.Event() for _ in range(3))
def paused(*arguments):
    arrived, awaited = (b_in, a_out) if a_in.is_set() else (a_in, b_in)
    arrived.set(), awaited.wait()
    return tune(*arguments)
sets.tune = paused
a, b = (threading.Thread(target=Regressor().fit, args=(X[:20], y[:20])) for _ in range(2))
a.start(), a_in.wait(), b.start(), a.join(), a_out.set(), b.join()
print(counts() == before)
"""
    assert printed(script, OPENBLAS_NUM_THREADS="2") == "True\n"


def test_background_tuning_goes_on_after_the_main_thread_has_returned():
    script = """
def consume():
    threading.main_thread().join()
    model = Regressor(capacity=30, retune="background").partial_fit(X[:300], y[:300])
    while model.score(X[300:], y[300:]) < 0.97:
        threading.Event().wait(0.1)
    print("tuned")
threading.Thread(target=consume).start()
"""
    assert printed(script) == "tuned\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits_and_predicts_and_refuses_at_once_what_would_hang():
    script = """
warnings.filterwarnings("ignore", ".*fork")
parent = Regressor(capacity=30).partial_fit(X[:100], y[:100])
jax.numpy.ones(1)
if os.fork() == 0:
    signal.alarm(20)
    models = parent.partial_fit(X[:200], y[:200]), Regressor(capacity=30).fit(X[:100], y[:100])
    print(*(model.score(X, y) > 0.9 for model in models))
    core = gp.SOGP(gp.kernels.RBF())
    for call in (lambda: Regressor("pog").fit(X[:9], y[:9]), lambda: gp.init(core, 1)):
        try:
            call()
        except RuntimeError as error:
            print('get_context("spawn")' in str(error))
    sys.stdout.flush(), os._exit(0)
os.wait()
"""
    assert printed(script).split() == ["True"] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_is_judged_before_during_and_after_the_start_of_jax():
    script = """
from jax.extend.backend import register_backend_factory
warnings.filterwarnings("ignore", ".*fork")
def try_in_a_child():
    if (child := os.fork()) == 0:
        try:
            gp.predict(None, X)
        except Exception as error:
            print(type(error).__name__, flush=True)
        os._exit(0)
    watchdog = threading.Timer(20, os.kill, (child, signal.SIGKILL))
    watchdog.start(), os.wait(), watchdog.cancel()
try_in_a_child()
starting, forked = threading.Event(), threading.Event()
def slow_backend():
    starting.set(), forked.wait()
register_backend_factory("slow", slow_backend, priority=-1000)
thread = threading.Thread(target=jax.devices)
thread.start(), starting.wait(), try_in_a_child(), forked.set(), thread.join()
jax.clear_caches(), try_in_a_child()
"""
    # The first child is let through, to the check of its argument.
    assert printed(script, JAX_PLATFORMS="").split() == ["TypeError", *2 * ["RuntimeError"]]


def test_work_on_the_host_is_pinned_to_the_cpu():
    with on_host():
        assert jax.config.jax_default_device == "cpu"


def test_no_row_is_lost_while_another_thread_tunes():
    model, learnt = fitted().set_params(retune=False), 0
    with ThreadPoolExecutor(1) as pool:
        tuning = pool.submit(model.tune)
        for x, target in zip(*rows(300, seed=2), strict=True):
            model.learn_one(x, target)
            learnt += 1
            if wait([tuning], timeout=0.002).done:  # spreads the rows over the tuning
                break
        tuning.result()
    assert model.n_samples_seen_ == len(y) + learnt
    assert error(model.predict(X_TEST)) < 0.06


def test_no_row_is_lost_when_several_threads_teach():
    model = fitted().set_params(retune=False)

    def teach(seed):
        inputs, targets = rows(400, seed)
        model.partial_fit(inputs[:300], targets[:300])
        for x, target in zip(inputs[300:], targets[300:], strict=True):
            model.learn_one(x, target)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(teach, [2, 3, 4]))
    assert model.n_samples_seen_ == len(y) + 1200
    assert error(model.predict(X_TEST)) < 0.04
