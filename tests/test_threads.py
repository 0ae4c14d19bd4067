"""Regressors used from several threads."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from regressor_cases import X_TEST, X, assert_same_predictions, error, fitted, regressor, rows, y
from threadpoolctl import ThreadpoolController


def test_fitting_in_several_threads_leaves_blas_as_it_was(monkeypatch):
    alone = fitted()  # also loads every BLAS library that a fit needs
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    if not libraries:
        pytest.skip("needs a BLAS whose threads can be set")
    # The counts are stand-ins, since real BLAS threads spin for minutes on a busy core.
    threads = {library.filepath: 4 for library in libraries}
    for kind in {type(library) for library in libraries}:
        monkeypatch.setattr(kind, "get_num_threads", lambda self: threads[self.filepath])
        monkeypatch.setattr(
            kind, "set_num_threads", lambda self, count: threads.update({self.filepath: count})
        )
    with ThreadPoolExecutor(3) as pool:
        for _ in range(3):  # whether the fits overlap badly is a matter of chance
            models = list(pool.map(lambda _: regressor().fit(X, y), range(3)))
            assert set(threads.values()) == {4}
    for model in models:
        assert_same_predictions(model, alone)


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
