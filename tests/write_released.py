"""Write what a release saves, pickles and exports, with the values that it then computes.

    PYTHONPATH=<an unpacked release> python tests/write_released.py

A released file must never change, so only missing ones are written. The release cannot load
a later version's files, so run this before the code moves on.
"""

import copy
import gzip
import io
import json
import pickle
import tempfile
from pathlib import Path

import api_record
import jax
import numpy as np
import pandas as pd
import regressor_cases as cases
from oracles import MODELS, stream, updated
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from storage_cases import (
    DATA,
    EVERY_KERNEL,
    KINDS,
    OWN_CODE,
    V1,
    SiteRegressor,
    continued,
    lane,
    predictions,
    readings,
    released,
    two_targets,
)

import jaxgp_online as gp

RBF = gp.kernels.RBF([1.0, 1.5])
FADING = gp.SOGP(RBF, capacity=8, half_life=100, novelty_tol=1e-6)
# Kept with the results, since NumPy does not promise the same random numbers for ever.
ROWS = {
    "state": (*stream(750, seed=2), stream(8, seed=3)[0]),
    "regressor": (*cases.rows(140, seed=2), cases.X_TEST[:8]),
}


def write(path, content):
    if not path.exists():
        path.write_bytes(content)


def saved(value):
    with tempfile.TemporaryDirectory() as folder:
        gp.save(Path(folder) / "file", value)
        return (Path(folder) / "file").read_bytes()


def pickled(value):
    return gzip.compress(pickle.dumps(value), mtime=0)


def packed(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def write_small_files():
    def state(model, dtype, count):
        X, y = stream(count + 5)
        return updated(model, X[5:], y[5:], dtype)[0], X[:5]

    def regressor():
        X, y = cases.rows(45)
        model = cases.regressor(random_state=np.random.RandomState(0))
        frame = pd.DataFrame(X, columns=cases.NAMES)
        return model.fit(frame[5:], two_targets(y).to_numpy()[5:]), X[:5]

    makers = {
        "sogp": lambda: state(FADING, "float64", 40),
        "pog": lambda: state(gp.POG(RBF, capacity=8, epsilon=0.01, max_removals=2), "float32", 40),
        "exact": lambda: state(gp.ExactGP(EVERY_KERNEL, capacity=8), "float64", 6),
        "adaptive": lambda: state(gp.Adaptive(gp.SOGP(RBF, capacity=8)), "float64", 70),
        "regressor": regressor,
    }
    for kind, make in makers.items():
        if not (DATA / f"v1_{kind}.gp").exists():
            value, X = make()
            write(DATA / f"v1_{kind}.gp", saved(value))
            write(DATA / f"v1_{kind}_expected.npz", packed(X=X, predictions=predictions(value, X)))


def states():
    # Few of these shapes are new to the tests, which would have to compile them.
    # The large dictionaries start half full, to keep the files small, and fill as they go on.
    pog = gp.POG(gp.kernels.RBF(), capacity=8)
    models = {
        "sogp": (MODELS["sogp"], 28),
        "pog": (MODELS["pog"], 28),
        "exact": (MODELS["exact"], 20),
        "own_kernel": (gp.ExactGP(cases.Cauchy(np.log([1.5, 2.0]), np.log(0.7)), capacity=8), 5),
        "adaptive_sogp": (gp.Adaptive(gp.SOGP(RBF, capacity=8)), 300),
        "adaptive_pog": (gp.Adaptive(pog), 300),
        "own_optimiser": (gp.Adaptive(pog, **OWN_CODE["own_optimiser"]), 300),
    }
    return {name: updated(model, *stream(rows))[0] for name, (model, rows) in models.items()}


def regressors():
    """All have tuned, and have rows pending."""
    frame, y = pd.DataFrame(cases.X, columns=cases.NAMES), cases.y
    from_dicts = cases.regressor()
    for x, target in zip(frame.to_dict("records"), y, strict=True):
        from_dicts.learn_one(x, target)
    return {
        "one_target": cases.fitted(),
        "named_targets": cases.regressor().fit(frame, two_targets(y)),
        "fading_pog": cases.regressor(method="pog", half_life=200).fit(cases.X, y),
        "from_dicts": from_dicts,
    }


def course(value, ends=None):
    """The readings of `value` as it is, and after each number of further rows."""
    is_state = isinstance(value, gp.State)
    X, y, inputs = ROWS["state" if is_state else "regressor"]
    ends = ends or ([50] if is_state else [len(y)])
    return {0: readings(value, inputs)} | {
        end: readings(continued(copy.deepcopy(value), X[:end], y[:end]), inputs) for end in ends
    }


def write_objects():
    expected = {f"v1_{kind}": course(released(f"v1_{kind}.gp")) for kind in KINDS}
    both = states() | regressors()
    for name, value in both.items():
        # From row 300, Adaptive tunes at row 512, and at 1,024 where SOGP changes its objective.
        is_adaptive = isinstance(getattr(value, "model", None), gp.Adaptive)
        expected[name] = course(value, [50, 250, 750] if is_adaptive else None)

    X, y = (rows.reshape(3, 40, *rows.shape[1:]) for rows in stream(120))
    both["batch"] = jax.vmap(lambda X, y: updated(FADING, X, y)[0])(X, y)
    expected |= {f"batch_{index}": course(lane(both["batch"], index)) for index in range(3)}
    both["unfitted"] = cases.quick(
        kernel=gp.kernels.RBF(cases.SCALE, 0.5), random_state=7, progress=True
    )

    pickles = other_pickles(both, expected)
    for name, value in both.items():
        write(V1 / f"{name}.gp", saved(value))
    del both["own_optimiser"]  # an optax optimiser is made of closures, which do not pickle
    for name, value in (both | pickles).items():
        write(V1 / f"{name}.pkl.gz", pickled(value))
    text = json.dumps({"rows": ROWS} | expected, default=lambda array: np.asarray(array).tolist())
    write(V1 / "expected.json.gz", gzip.compress(text.encode(), mtime=0))


def other_pickles(both, expected):
    """What `save` does not take. Their results go into `expected`."""
    X, y, inputs = ROWS["state"]
    state, info = updated(FADING, X[-40:], y[-40:])
    expected["update"] = course(state)
    expected["info"], expected["dictionary"] = info._asdict(), state.dictionary._asdict()

    _, history = gp.fit(FADING, X[:40], y[:40], gp.objectives.exact, steps=4)
    expected["history"] = {
        "objective": history.objective,
        "noise": history.model.noise_variance,
        "lengthscale": history.model.kernel.lengthscale,
    }
    draw = gp.sample(state, jax.random.key(0))
    expected["draw"] = draw(inputs)

    own = cases.Cauchy(np.log([1.5, 2.0]), np.log(0.7))
    kernels = {"every": EVERY_KERNEL, "own": own}
    expected["kernels"] = {name: kernel.gram(inputs, inputs) for name, kernel in kernels.items()}
    models = {name: MODELS[name] for name in ("sogp", "pog", "exact")}
    models["adaptive"] = gp.Adaptive(gp.SOGP(RBF, capacity=8))
    expected["models"] = {
        name: readings(updated(model, X[:50], y[:50])[0], inputs) for name, model in models.items()
    }
    models["sogp_options"] = gp.SOGP(
        RBF, 0.2, capacity=9, admission="published", novelty_tol=0.1, cheap_updates=False
    )
    pog = gp.POG(
        RBF, capacity=7, epsilon=0.3, distance="newest", budget="each", max_removals=2, half_life=40
    )
    models["adaptive_options"] = gp.Adaptive(pog, learning_rate=0.1, every=25, fixed="variance")

    # Points this close need float64's digits, unless they were chosen in float32.
    close = {
        f"close_{dtype}": updated(MODELS["sogp"], 0.1 * X[:60], y[:60], dtype)[0]
        for dtype in ("float32", "float64")
    }
    expected |= {name: predictions(each, 0.1 * inputs) for name, each in close.items()}

    X, y, inputs = ROWS["regressor"]
    pipeline = make_pipeline(StandardScaler(), cases.regressor()).fit(cases.X, cases.y)
    scaled = pipeline[0].transform
    later = continued(copy.deepcopy(pipeline[-1]), scaled(X), y)
    expected["pipeline"] = [predictions(each, scaled(inputs)) for each in (pipeline[-1], later)]
    subclass = SiteRegressor(capacity=cases.CAPACITY).fit(cases.X, cases.y)
    subclass.site = "north"
    expected["subclass"] = course(subclass)
    return close | {
        "update": (state, info),
        "dictionary": state.dictionary,
        "history": history,
        "draw": draw,
        "kernels": kernels,
        "models": models,
        "pipeline": pipeline,
        "river": both["from_dicts"].as_river(),
        "subclass": subclass,
    }


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    V1.mkdir(exist_ok=True)
    write(DATA / "v1_api.json", (json.dumps(api_record.record(), indent=1) + "\n").encode())
    write_small_files()
    write_objects()
