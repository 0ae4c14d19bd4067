"""Gaussian-process regression on a stream, in JAX, in fixed memory."""

import importlib
from typing import Any

from . import kernels, objectives
from ._adaptive import Adaptive
from ._bulk import absorb
from ._methods.exact import ExactGP
from ._methods.pog import POG
from ._methods.sogp import SOGP
from ._prediction import predict, sample
from ._state import Info, State, Status
from ._storage.verbs import load, save
from ._stream import init, step, update
from ._training import fit
from ._transfer import merge, rebase

__all__ = [
    "POG",
    "SOGP",
    "Adaptive",
    "ExactGP",
    "Info",
    "OnlineGPRegressor",
    "State",
    "Status",
    "absorb",
    "fit",
    "init",
    "kernels",
    "load",
    "merge",
    "objectives",
    "predict",
    "rebase",
    "sample",
    "save",
    "step",
    "update",
]


def __getattr__(name: str) -> Any:
    """Load matplotlib and scikit-learn only for those who use them."""
    if name == "plot":
        return importlib.import_module(".plot", __name__)
    if name == "OnlineGPRegressor":
        return importlib.import_module("._regressor.estimator", __name__).OnlineGPRegressor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
