"""`save` and `load`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._state import State
from ..kernels import Kernel
from . import archive, states, user_code
from .decoding import Decoder
from .encoding import Encoder


def save(path: str | os.PathLike[str], state_or_regressor: Any) -> None:
    """Write a state, a batch of states or an `OnlineGPRegressor` to the one file `path`.

    The file is replaced all at once, so a crash while saving leaves the previous one as it was.

    Example:
        gp.save("sensor.gp", state)
        state = gp.load("sensor.gp")
    """
    path = _as_path(path)
    kind = "state" if isinstance(state_or_regressor, State) else "regressor"
    codec = _codec(kind)
    encoder = Encoder(codec.RECORDS)
    content = encoder.encode(codec.pack(state_or_regressor), kind)
    header = {"kind": kind, "needs": sorted(encoder.needs), "kernels": encoder.kernels}
    archive.write(path, header | {"content": content}, encoder.arrays)


def load(
    path: str | os.PathLike[str],
    *,
    kernel: Kernel | None = None,
    optimizer: Any = None,
    epsilon: Callable[[Any], Any] | None = None,
    learning_rate: Callable[[Any], Any] | None = None,
) -> Any:
    """The state or regressor that `save` wrote, ready to go on learning.

    A file holds no code. What is built in loads whole; give your own code again:

    Args:
        path: the file.
        kernel: a kernel built like the saved one, if that has a class of your own in it. Its
            values are replaced by the saved ones.
        optimizer: the optimiser given to `Adaptive`.
        epsilon: the schedule given to `POG`.
        learning_rate: the schedule given to `Adaptive`.
    """
    path = _as_path(path)
    code = dict(kernel=kernel, optimizer=optimizer, epsilon=epsilon, learning_rate=learning_rate)
    given = {name: value for name, value in code.items() if value is not None}
    user_code.check_given(given)
    header, arrays = archive.read(path)
    try:
        user_code.check_needs(header["needs"], header["kernels"], given)
        codec = _codec(header["kind"])
        return codec.unpack(Decoder(codec.RECORDS, arrays, given).decode(header["content"]))
    except (AttributeError, LookupError, TypeError) as error:
        raise archive.damaged(path, error) from error


def _codec(kind: str) -> Any:
    if kind == "state":
        return states
    from . import regressors  # only here, since it imports scikit-learn

    return {"regressor": regressors}[kind]


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The first argument must be a path, but got {type(path).__name__}.")
    return Path(path)
