import errno
import json
import os
import pickle
import re
import subprocess
import sys
import zipfile

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import regressor_cases as cases
from numpy.testing import assert_allclose, assert_array_equal
from oracles import MODELS, stream, updated
from regressor_cases import Cauchy
from storage_cases import DATA, EVERY_KERNEL, predictions, released

import jaxgp_online as gp
from jaxgp_online._storage.upgrades import VERSION

X, y = stream()
RBF = gp.kernels.RBF
HEADER = "jaxgp-online.json"
STATES = {
    "sogp": gp.SOGP(EVERY_KERNEL, capacity=4, admission="published", novelty_tol=0.1, half_life=9),
    "pog": gp.POG(RBF(), capacity=4, epsilon=0.1, distance="newest", budget="each", max_removals=2),
    "exact": gp.ExactGP(RBF([1.0, 2.0]), capacity=4),
    "adaptive": gp.Adaptive(gp.SOGP(RBF(), capacity=4)),
    "metric-and-outputs": gp.Adaptive(
        gp.SOGP(
            gp.kernels.Projected(RBF(), np.ones((2, 3))) * gp.kernels.Coregion(3, 2, active_dims=1),
            capacity=4,
        )
    ),
    "space": gp.StateSpaceGP(gp.kernels.Matern32(), space=RBF(), sites=[0.0, 1.0, 2.0]),
    "adaptive-pog": gp.Adaptive(
        gp.POG(RBF(), capacity=4), learning_rate=0.1, every="admission", fixed="variance"
    ),
}


class Power(gp.kernels.Kernel):
    inner: gp.kernels.Kernel
    degree: int = eqx.field(static=True)

    def formula(self, x1, x2):
        return self.inner(x1, x2) ** self.degree


def schedule(count):
    return 0.1 / (1 + count)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def scrambled(model, dtype=None, batch=()):
    """A state with every number different, so that a field lost or swapped would show."""
    rng = np.random.default_rng(0)

    def fill(leaf):
        values = rng.uniform(0, 100, batch + leaf.shape)
        return jax.device_put(values > 50 if leaf.dtype == bool else values.astype(leaf.dtype))

    return jax.tree.map(fill, jax.eval_shape(lambda: gp.init(model, 2, dtype)))


def assert_identical(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert_array_equal(a, b, strict=True)


def reloaded(path, saved, **code):
    gp.save(path, saved)
    return gp.load(path, **code)


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def rewrite_header(path, old, new):
    rewrite(path, lambda members: members.update({HEADER: members[HEADER].replace(old, new)}))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", STATES)
def test_a_state_comes_back_bit_for_bit(name, dtype, path):
    state = scrambled(STATES[name], dtype)
    loaded = reloaded(path, state)
    assert_identical(loaded, state)
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(loaded))


@pytest.mark.parametrize("name", ["sogp", "adaptive"])
def test_a_batch_of_states_comes_back(name, path):
    states = scrambled(STATES[name], batch=(3,))
    assert_identical(reloaded(path, states), states)


def test_without_64_bit_mode_float32_loads_and_float64_is_refused(path):
    narrow = scrambled(STATES["adaptive"], "float32")
    gp.save(path, scrambled(STATES["exact"], "float64"))
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="jax_enable_x64"):
            gp.load(path)
        assert_identical(reloaded(path, narrow), narrow)


def test_an_own_kernel_gives_the_code_and_the_file_gives_the_values(path):
    state = scrambled(gp.Adaptive(gp.SOGP(RBF() + Cauchy(np.zeros(2), 0.0), capacity=4)))
    gp.save(path, state)
    with pytest.raises(ValueError, match=r"RBF \+ Cauchy.*load\(path, kernel=\.\.\.\)"):
        gp.load(path)
    for kernel in (RBF(7.0) + Cauchy(1.0, 2.0), Cauchy(1.0, 2.0)):
        assert_identical(gp.load(path, kernel=kernel), state)


@pytest.mark.parametrize(
    "model",
    [
        lambda own: gp.ExactGP(gp.kernels.Projected(own, np.eye(2)), capacity=4),
        lambda own: STATES["space"].replace(space=own),
    ],
    ids=["projected", "space"],
)
def test_an_own_kernel_may_be_projected_or_in_space(model, path):
    state = scrambled(model(Cauchy(0.0, 0.0)))
    assert_identical(reloaded(path, state, kernel=Cauchy(1.0, 2.0)), state)
    with pytest.raises(ValueError, match=r"Cauchy.*load\(path, kernel=\.\.\.\)"):
        gp.load(path)


def test_several_own_kernels_keep_their_places(path):
    kernel = Power(RBF(), 2) * RBF() + Power(Cauchy(0.0, 0.0), 3, active_dims=1)
    state = scrambled(gp.ExactGP(kernel, capacity=4))
    assert_identical(reloaded(path, state, kernel=kernel), state)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (RBF(), "RBF does not fit.*saved with Power"),
        (Cauchy(0.0, 0.0), "Cauchy does not fit"),
        (Power(RBF(), 2) + RBF(), "does not fit"),
        (Power(RBF(), 3), "degree is 3, but was saved as 2"),
        (Power(RBF(), 2, active_dims=0), "active_dims"),
        (Power(gp.kernels.Matern32(), 2), "inner.class is 'Matern32'"),
        (type("Power", (Cauchy,), {})(0.0, 0.0), "has the fields"),
        (Power, "an instance"),
    ],
)
def test_a_kernel_that_does_not_fit_is_refused(kernel, message, path):
    gp.save(path, scrambled(gp.ExactGP(Power(RBF(), 2), capacity=4)))
    with pytest.raises((TypeError, ValueError), match=message):
        gp.load(path, kernel=kernel)


@pytest.mark.parametrize(
    "code",
    [
        {"learning_rate": schedule},
        {"optimizer": optax.chain(optax.clip(1.0), optax.adam(0.1, mu_dtype=jnp.bfloat16))},
        {"optimizer": optax.sgd(0.1)},
        {"optimizer": optax.lbfgs()},
    ],
)
def test_schedules_and_optimisers_are_given_again(code, path):
    state = scrambled(gp.Adaptive(gp.POG(RBF(), capacity=4, epsilon=schedule), **code))
    gp.save(path, state)
    with pytest.raises(ValueError, match=rf"epsilon=\.\.\., {next(iter(code))}=\.\.\."):
        gp.load(path)
    assert_identical(gp.load(path, epsilon=schedule, **code), state)


def test_code_that_does_not_fit_or_is_not_needed_is_refused(path):
    gp.save(path, scrambled(gp.Adaptive(MODELS["pog"], optimizer=optax.adam(0.1))))
    with pytest.raises(ValueError, match="optimiser does not fit"):
        gp.load(path, optimizer=optax.sgd(0.1))
    with pytest.raises(ValueError, match="leave out `epsilon=`"):
        gp.load(path, optimizer=optax.adam(0.1), epsilon=schedule)
    with pytest.raises(TypeError, match="must be the schedule"):
        gp.load(path, optimizer=optax.adam(0.1), epsilon=0.1)


def test_a_regressor_comes_back_whole_without_64_bit_mode(path):
    Y = np.column_stack([cases.y, np.full(len(cases.y), np.nan), -cases.y])
    frame = pd.DataFrame(cases.X, columns=cases.NAMES)
    model = cases.quick().partial_fit(frame, Y)
    with jax.enable_x64(False):
        loaded = reloaded(path, model)
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys() - {"_lock"}
    assert list(loaded.feature_names_in_) == cases.NAMES
    assert_array_equal(predictions(loaded, cases.X), predictions(model, cases.X))
    for twin in (model, loaded):
        twin.partial_fit(frame, np.column_stack([cases.y] * 3))
    assert_array_equal(predictions(loaded, cases.X), predictions(model, cases.X))


@pytest.mark.parametrize("keys", [(np.int64(3), ("lag", 1)), (b"raw", np.inf), (None, "é")])
def test_a_regressor_keeps_dict_keys_that_are_not_strings(keys, path):
    model = cases.quick()
    for x, target in zip(cases.X[:5], cases.y, strict=False):
        model.learn_one(dict(zip(keys, x, strict=True)), target)
    backwards = dict(zip(keys[::-1], cases.X[9, ::-1], strict=True))
    assert reloaded(path, model).predict_one(backwards) == model.predict_one(cases.X[9])


@pytest.mark.parametrize("source", [np.random.RandomState, np.random.default_rng])
def test_an_unfitted_regressor_keeps_its_options_and_its_random_state(source, path):
    random = source(1)
    random.normal()
    model = cases.quick(kernel=RBF([1.0, 2.0]), half_life=50, capacity=np.int64(7), progress=True)
    loaded = reloaded(path, model.set_params(random_state=random))
    assert not hasattr(loaded, "kernel_")
    assert_array_equal(loaded.random_state.normal(size=3), random.normal(size=3))
    assert_identical(loaded.kernel, model.kernel)
    rest = {"random_state": None, "kernel": None}
    assert loaded.get_params() | rest == model.get_params() | rest


def test_a_regressor_takes_its_own_kernel_again(path):
    model = cases.quick(kernel=Cauchy(np.log(cases.SCALE), np.log(1.0)))
    gp.save(path, model.fit(cases.X[:20], cases.y[:20]))
    with pytest.raises(ValueError, match="Cauchy"):
        gp.load(path)
    loaded = gp.load(path, kernel=Cauchy(0.0, 0.0))
    for twin in (model, loaded):
        twin.partial_fit(cases.X[20:], cases.y[20:])
    cases.assert_same_predictions(loaded, model)


RESUME = """
import sys, jax, numpy as np, jaxgp_online as gp
rows = np.load("rows.npz")
with jax.enable_x64():
    state, _ = gp.update(gp.load("state"), rows["X"], rows["y"])
    np.save("state.npy", gp.predict(state, rows["X"]))
assert "sklearn" not in sys.modules
model = gp.load("regressor").partial_fit(rows["raw_X"], rows["raw_y"])
np.save("regressor.npy", model.predict(rows["raw_X"], return_std=True))
"""


def test_a_new_process_goes_on_as_if_nothing_had_happened(tmp_path):
    model = gp.Adaptive(gp.POG(RBF(), capacity=8))  # tunes at rows 64, 128 and 256
    raw_X, raw_y = cases.X[:64], cases.y[:64]
    gp.save(tmp_path / "state", updated(model, X[:100], y[:100])[0])
    gp.save(tmp_path / "regressor", cases.regressor().partial_fit(raw_X[:40], raw_y[:40]))
    np.savez(tmp_path / "rows", X=X[100:], y=y[100:], raw_X=raw_X[40:], raw_y=raw_y[40:])
    subprocess.run([sys.executable, "-c", RESUME], cwd=tmp_path, check=True)

    expected = gp.predict(updated(model, X, y)[0], X[100:])
    assert_allclose(np.load(tmp_path / "state.npy"), expected, atol=1e-8)
    expected = cases.moments(cases.regressor().partial_fit(raw_X, raw_y), raw_X[40:])
    assert_allclose(np.load(tmp_path / "regressor.npy"), expected, rtol=1e-8)


STALL_WHILE_SAVING = """
import sys, numpy as np, jaxgp_online as gp
state, write = gp.load(sys.argv[1]), np.save
def stall(file, array, **options):
    write(file, array, **options)
    if array.ndim == 2:
        print("halfway", flush=True)
        sys.stdin.read()
np.save = stall
gp.save(sys.argv[1], state)
"""


def test_a_process_killed_while_saving_leaves_the_previous_file(path):
    state = scrambled(STATES["sogp"], "float32")
    gp.save(path, state)
    command = [sys.executable, "-c", STALL_WHILE_SAVING, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"halfway"
        process.kill()
    assert_identical(gp.load(path), state)
    assert_identical(reloaded(path, state), state)


def test_a_failed_save_leaves_the_previous_file_and_no_other(path, monkeypatch):
    state = scrambled(STATES["exact"])
    gp.save(path, state)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        gp.save(path, scrambled(STATES["pog"]))
    assert list(path.parent.iterdir()) == [path]
    assert_identical(gp.load(path), state)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_keeps_links_and_permissions(path):
    state, link = scrambled(STATES["exact"]), path.with_name("latest")
    path.touch(0o600)
    link.symlink_to(path)
    gp.save(str(link), state)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_identical(gp.load(path), state)


def test_what_cannot_be_saved_is_named(path):
    state, keyed = scrambled(STATES["exact"]), cases.quick()
    keyed.learn_one({object(): 1.0, "b": 2.0}, 1.0)
    for arguments, message in [
        ((state, path), "first argument must be a path"),
        ((path, STATES["exact"]), "takes a state, an OnlineGPRegressor or .*, but got ExactGP"),
        ((path, keyed), "labels.0, which is of class object"),
        ((path / "missing" / "model", state), "Create the folder"),
        ((path.parent, state), "path of a file"),
    ]:
        with pytest.raises((TypeError, OSError), match=message):
            gp.save(*arguments)
    with pytest.raises(TypeError, match="outside `jit`"):
        jax.jit(lambda state: gp.save(path, state))(state)
    assert not list(path.parent.iterdir())


def test_a_truncated_file_is_refused(path):
    content = (DATA / "v1_sogp.gp").read_bytes()
    for length in [*range(0, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="damaged or truncated"):
            gp.load(path)


def test_a_wrong_byte_is_refused_unless_it_is_harmless(path):
    content, refused = (DATA / "v1_sogp.gp").read_bytes(), []
    state = gp.load(DATA / "v1_sogp.gp")
    for index in range(0, len(content), 13):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x55]) + content[index + 1 :])
        try:
            assert_identical(gp.load(path), state)  # a zip has dates and flags that do not matter
        except ValueError as error:
            refused.append(str(error))
    assert len(refused) > len(content) / 26
    assert all("damaged" in message for message in refused)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: rewrite(path, lambda members: members.pop("state.num_seen.npy")),
        lambda path: rewrite_header(path, b'"capacity"', b'"size"'),
        lambda path: rewrite_header(path, b'"type": "RBF"', b'"type": "collections.OrderedDict"'),
    ],
)
def test_a_header_that_does_not_describe_a_state_is_refused(damage, path):
    gp.save(path, scrambled(STATES["exact"]))
    damage(path)
    with pytest.raises(ValueError, match="damaged"):
        gp.load(path)


def test_a_foreign_file_is_refused(path):
    np.savez(path.with_suffix(".npz"), X=X)
    for content in (b"x,y\n1,2\n", pickle.dumps(X), path.with_suffix(".npz").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jaxgp_online file"):
            gp.load(path)
    with pytest.raises(FileNotFoundError):
        gp.load(path.with_name("absent"))


def test_a_newer_file_asks_for_an_upgrade(path):
    gp.save(path, scrambled(STATES["exact"]))
    rewrite_header(path, b'"version": %d' % VERSION, b'"version": %d' % (VERSION + 1))
    with pytest.raises(ValueError, match=f"version {VERSION + 1}.*newer.*upgrade"):
        gp.load(path)


def test_numpy_and_json_alone_can_read_a_file(path):
    state = scrambled(STATES["exact"])
    gp.save(path, state)
    with np.load(path, allow_pickle=False) as file:
        kernel = json.loads(file[HEADER])["content"]["model"]["kernel"]
        assert kernel["type"] == "RBF"
        saved = file[kernel["log_lengthscale"]["file"]]
        assert_array_equal(saved, state.model.kernel.log_lengthscale)
        assert_array_equal(file["state.posterior.points.targets"], state._posterior.points.targets)


def test_a_newer_file_does_not_advise_installing_by_name(path):
    def from_the_future(members):
        members[HEADER] = json.dumps(json.loads(members[HEADER]) | {"version": 999})

    gp.save(path, scrambled(STATES["exact"]))
    rewrite(path, from_the_future)
    with pytest.raises(ValueError, match=r"version 999.*newer") as caught:
        gp.load(path)
    # The project is on no index, so the name could fetch a stranger's package.
    assert not re.search(r"install\s+(-\S+\s+)*jaxgp.online", str(caught.value))


def test_a_file_that_another_program_holds_stays_whole_and_the_error_says_so(path, monkeypatch):
    state = scrambled(STATES["exact"])
    gp.save(path, state)

    def held(source, target, **options):  # as on Windows
        raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))

    monkeypatch.setattr(os, "replace", held)
    with pytest.raises(PermissionError, match=r"(?i)\bclose\b") as caught:
        gp.save(path, scrambled(STATES["pog"]))
    assert "program" in str(caught.value).replace(path.parent.name, "")
    assert list(path.parent.iterdir()) == [path]
    assert_identical(gp.load(path), state)


@pytest.mark.parametrize("name", STATES)
def test_without_64_bit_mode_float32_unpickles_and_float64_is_refused(name):
    narrow = scrambled(STATES[name], "float32")
    wide = pickle.dumps(scrambled(STATES[name], "float64"))
    with jax.enable_x64(False):
        assert_identical(pickle.loads(pickle.dumps(narrow)), narrow)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            gp.predict(pickle.loads(wide), X)


def test_without_64_bit_mode_a_released_float64_pickle_is_refused():
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        gp.predict(released("v1/close_float64.pkl.gz"), X)
