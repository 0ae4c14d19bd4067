"""An optax optimiser either tunes, or is refused."""

import optax
import pytest
from oracles import NOISE, dense_log_likelihood, stream, updated

import jaxgp_online as gp

X, y = stream()
MODEL = gp.POG(gp.kernels.RBF(), 1.0, capacity=8)  # with 100 times the true noise
LOOKAHEAD = optax.lookahead(optax.adam(0.1), sync_period=5, slow_step_size=0.5)


def score(model):
    return dense_log_likelihood(model.kernel, float(model.noise_variance), X, y) / len(y)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.adam(0.2), optax.contrib.reduce_on_plateau(accumulation_size=20)),
        optax.lbfgs(),
    ],
    ids=["reduce_on_plateau", "lbfgs"],
)
@pytest.mark.slow
def test_adaptive_tunes_with_an_optimiser_whose_state_starts_at_infinity(optimizer):
    state, _ = updated(gp.Adaptive(MODEL, optimizer=optimizer), X, y)
    assert NOISE / 3 < state.model.noise_variance < 3 * NOISE
    assert score(state.model) > 0.3


def test_fit_gives_sophia_the_objective_that_it_asks_for():
    sophia = optax.contrib.sophia(0.1)
    model, history = gp.fit(MODEL, X[:100], y[:100], gp.objectives.exact, sophia)
    assert history.objective.max() > history.objective[0] + 1
    assert NOISE / 3 < model.noise_variance < 3 * NOISE
    assert score(model) > 0.3


@pytest.mark.parametrize(
    "optimizer", [LOOKAHEAD, optax.chain(optax.clip(1.0), LOOKAHEAD)], ids=["alone", "chained"]
)
@pytest.mark.parametrize(
    "use",
    [
        lambda optimizer: gp.fit(MODEL, X[:100], y[:100], gp.objectives.exact, optimizer),
        lambda optimizer: gp.init(gp.Adaptive(MODEL, optimizer=optimizer), 2),
    ],
    ids=["fit", "Adaptive"],
)
def test_lookahead_is_refused(use, optimizer):
    with pytest.raises(TypeError, match=r"(?i)optimi[sz]er"):
        use(optimizer)
