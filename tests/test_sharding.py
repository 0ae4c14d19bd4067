"""`absorb`, `objectives.variational` and `fit` across devices and processes.

JAX fixes its devices at start-up, so the tests run this file as a script and read its findings.
"""

import json
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxgp_online as gp

EXAMPLE = Path(__file__).parents[1] / "examples" / "distributed.py"
MODEL = gp.SOGP(gp.kernels.RBF([1.0, 1.5, 2.0], 1.3), 0.1, capacity=12)
Z, TEST = np.random.default_rng(1).uniform(-2, 2, (2, 12, 3))
COLLECTIVE = re.compile(r" (all-reduce|all-gather|all-to-all|collective-permute)(?:-start)?\(")
TRAINED_ON = [AxisType[name] for name in sys.argv[1:] if __name__ == "__main__"]
each_mesh = pytest.mark.parametrize("mesh", ["Auto", "Explicit"])
each_call = pytest.mark.parametrize("call", ["eager", "jit"])


def rows():
    """Several blocks for each device, and more rows than one digit of the count holds."""
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (20_000, 3))
    y = np.sin(X).sum(1) + 0.3 * random.normal(size=len(X))
    X[3], y[-1] = np.nan, np.inf
    return X, y


def describe(state):
    return [int(state.num_seen), *np.concatenate(gp.predict(state, TEST)).tolist()]


def describe_next(state):
    return describe(gp.update(state, TEST, TEST[:, 0])[0])


def variational(model, points, X, y):
    return gp.objectives.variational(model, X, y, dictionary=points)


def flat(tree):
    return np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).tolist()


def error_after_training(X, y):
    options = {"steps": 40, "batch_size": 256, "train_dictionary": True}
    model, history = gp.fit(MODEL, X, y, gp.objectives.variational, **options)
    assert all(len(leaf.devices()) == 1 for leaf in jax.tree.leaves((model, history)))
    state = gp.absorb(gp.init(model, dictionary=history.dictionary), X, y)
    return float(np.mean((gp.predict(state, TEST)[0] - np.sin(TEST).sum(1)) ** 2))


def findings_on(axis_type):
    start = gp.init(MODEL, dictionary=Z)
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(axis_type,))
    X, y = jax.device_put(rows(), NamedSharding(mesh, PartitionSpec("rows")))
    compiled = jax.jit(gp.absorb).lower(start, X, y).compile()
    states = {"eager": gp.absorb(start, X, y), "jit": compiled(start, X, y)}
    with pytest.raises(ValueError, match="one target for each"):
        gp.absorb(start, X, rows()[1][1:])
    with pytest.raises(ValueError, match="devices cannot share"):
        gp.absorb(gp.init(MODEL.replace(likelihood=gp.likelihoods.StudentT()), dictionary=Z), X, y)
    two = gp.init(MODEL.replace(mean=gp.means.Constant([1.0, -1.0])), dictionary=Z, num_outputs=2)
    Y, weights = np.column_stack([rows()[1], rows()[0][:, 0]]), np.arange(len(X)) % 3
    np.testing.assert_allclose(
        gp.predict(gp.absorb(two, X, Y, weights), TEST),
        gp.predict(gp.absorb(two, rows()[0], Y, weights), TEST),
        atol=1e-9,
    )
    G = np.where(rows()[0] > 1, np.nan, np.cos(rows()[0]))
    np.testing.assert_allclose(
        describe(gp.absorb(start, X, y, gradients=G)),
        describe(gp.absorb(start, *rows(), gradients=G)),
        atol=1e-8,
    )
    bound = jax.jit(jax.value_and_grad(variational, (0, 1))).lower(MODEL, Z, X, y).compile()
    return {
        "bound": [variational(MODEL, Z, X, y).item(), *flat(bound(MODEL, Z, X, y))],
        "bound's collectives": COLLECTIVE.findall(bound.as_text()),
        "trained": attempt(error_after_training, X, y) if axis_type in TRAINED_ON else None,
        "collectives": COLLECTIVE.findall(compiled.as_text()),
        "absorbed": {call: describe(state) for call, state in states.items()},
        "updated": {call: attempt(describe_next, state) for call, state in states.items()},
    }


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:  # so that one fault fails one test
        return repr(error)


def run_together(*commands):
    """What each Python command printed. Proxy settings would divert their loopback traffic."""
    settings = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    settings |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(Path(gp.__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, *c], env=settings, **pipes) for c in commands]
    try:
        outputs = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), outputs
    return [printed for printed, _ in outputs]


@pytest.fixture(scope="module")
def findings():
    return json.loads(run_together([__file__])[0])


@pytest.fixture(scope="module")
def single():
    return gp.absorb(gp.init(MODEL, dictionary=Z), *rows())


@each_mesh
@each_call
def test_four_devices_equal_one(findings, single, mesh, call):
    assert single.num_seen == 19_998
    found = findings[mesh]["absorbed"][call]
    np.testing.assert_allclose(found, describe(single), atol=1e-8, rtol=0)


@each_mesh
def test_the_only_communication_is_one_reduction(findings, mesh):
    assert findings[mesh]["collectives"] == ["all-reduce"]


@each_mesh
@each_call
def test_the_state_goes_on_learning(findings, single, mesh, call):
    found = findings[mesh]["updated"][call]
    assert not isinstance(found, str), found
    np.testing.assert_allclose(found, describe_next(single), atol=1e-8, rtol=0)


@each_mesh
def test_the_bound_and_its_gradient_equal_one_devices_and_gather_no_row(findings, mesh):
    expected = flat(jax.value_and_grad(variational, (0, 1))(MODEL, Z, *rows()))
    np.testing.assert_allclose(findings[mesh]["bound"], [expected[0], *expected], atol=1e-8)
    assert set(findings[mesh]["bound's collectives"]) == {"all-reduce"}


@pytest.mark.slow
def test_fit_trains_a_dictionary_on_sharded_rows(single):
    findings = json.loads(run_together([__file__, "Auto", "Explicit"])[0])
    untrained = np.mean((gp.predict(single, TEST)[0] - np.sin(TEST).sum(1)) ** 2)
    errors = [found["trained"] for found in findings.values()]
    assert all(isinstance(error, float) and error < untrained / 5 for error in errors), errors


@pytest.mark.slow
def test_the_example_on_two_processes_equals_one_device():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [str(EXAMPLE), "--coordinator", address, "--num-processes", "2", "--process-id"]
    printed, _ = run_together([*command, "0"], [*command, "1"])
    result = json.loads(re.search(r"\{.*\}", printed)[0])

    example = runpy.run_path(str(EXAMPLE))
    X, y = map(np.concatenate, zip(*map(example["own_rows"], range(2)), strict=True))
    expected = gp.predict(gp.absorb(example["common_start"](), X, y), example["TEST_INPUTS"])
    assert result["rows"] == len(y)
    np.testing.assert_allclose([result["mean"], result["variance"]], expected, atol=1e-8, rtol=0)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_disable_most_optimizations", True)  # it is nearly all compilation
    print(json.dumps({kind.name: findings_on(kind) for kind in (AxisType.Auto, AxisType.Explicit)}))
