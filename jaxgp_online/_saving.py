"""`save` and `load`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from ._base.control import is_traced
from ._base.rows import require_available
from ._methods import State
from ._storage import archive, records, upgrades, user_code
from .kernels import Kernel
from .likelihoods import Likelihood


def save(path: str | os.PathLike[str], state_or_regressor: Any) -> None:
    """Write a state, a batch of states or an estimator to the one file `path`.

    The file is replaced all at once, so a crash while saving leaves the previous one as it was.

    Example:
        gp.save("sensor.gp", state)
        state = gp.load("sensor.gp")
    """
    path = _as_path(path)
    if is_traced(state_or_regressor):
        raise TypeError("`save` needs values, so call it outside `jit`, `vmap` and `scan`.")
    if isinstance(state_or_regressor, State):
        kind, document = "state", records.describe(state_or_regressor, records.STATES)
    else:
        from ._estimators import saved  # only here, since it imports scikit-learn

        kind, document = "regressor", saved.describe_estimator(state_or_regressor)
    content, needs, kernels = user_code.leave_out(document)
    archive.write(path, {"kind": kind, "needs": needs, "kernels": kernels}, content)


def load(
    path: str | os.PathLike[str],
    *,
    kernel: Kernel | None = None,
    optimizer: Any = None,
    epsilon: Callable[[Any], Any] | None = None,
    learning_rate: Callable[[Any], Any] | None = None,
    mean: Callable[[Any], Any] | None = None,
    likelihood: Likelihood | None = None,
) -> Any:
    """The state or estimator that `save` wrote, ready to go on learning.

    A file holds no code. What is built in loads whole; give your own code again:

    Args:
        path: the file.
        kernel: a kernel built like the saved one, if that has a class of your own or a
            `Transformed` in it. Its values are replaced by the saved ones.
        optimizer: the optimiser given to `Adaptive`.
        epsilon: the schedule given to `POG`.
        learning_rate: the schedule given to `Adaptive`.
        mean: a mean of your own, built like the saved one. Its arrays are replaced too.
        likelihood: the same, for a likelihood of your own.
    """
    path = _as_path(path)
    code = dict(kernel=kernel, optimizer=optimizer, epsilon=epsilon, learning_rate=learning_rate)
    code |= dict(mean=mean, likelihood=likelihood)
    given = user_code.checked({name: value for name, value in code.items() if value is not None})
    header = archive.read(path)
    try:
        user_code.check_needs(header["needs"], header["kernels"], given)
        document = upgrades.upgrade(user_code.put_back(header["content"], given), header["version"])
        if header["kind"] != "state":
            from ._estimators import saved

            return saved.build_estimator(document)
        state = records.build(document, records.STATES)
        require_available(state.dtype)  # JAX would otherwise round it to float32
        return jax.device_put(user_code.with_optimizer_state(state) if state._tuner else state)
    except (AttributeError, LookupError, TypeError) as error:
        raise archive.damaged(path, error) from error


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The first argument must be a path, but got {type(path).__name__}.")
    return Path(path)
