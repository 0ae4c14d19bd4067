"""Gaussian processes on a stream, in JAX, in fixed memory."""

import importlib
from typing import Any

from . import acquisitions, kernels, likelihoods, means, objectives
from ._methods import POG, SOGP, ExactGP, Info, State, StateSpaceGP, Status
from ._saving import load, save
from ._storage import pickles as _pickles  # noqa: F401 (it makes released pickles open)
from ._suggestion import suggest
from ._tuning.adaptive import Adaptive
from ._tuning.fit import fit
from ._verbs.bulk import absorb
from ._verbs.prediction import predict, sample
from ._verbs.series import smooth
from ._verbs.stream import init, step, update
from ._verbs.transfer import merge, rebase

__version__ = "0.4.0"
__all__ = [
    "POG",
    "SOGP",
    "Adaptive",
    "ExactGP",
    "Info",
    "OnlineGPClassifier",
    "OnlineGPForecaster",
    "OnlineGPRegressor",
    "State",
    "StateSpaceGP",
    "Status",
    "absorb",
    "acquisitions",
    "fit",
    "init",
    "kernels",
    "likelihoods",
    "load",
    "means",
    "merge",
    "objectives",
    "predict",
    "rebase",
    "sample",
    "save",
    "smooth",
    "step",
    "suggest",
    "update",
]


def __getattr__(name: str) -> Any:
    """Load matplotlib and scikit-learn only for those who use them."""
    if name == "plot":
        return importlib.import_module(".plot", __name__)
    if name == "OnlineGPRegressor":
        return importlib.import_module("._estimators.regressor", __name__).OnlineGPRegressor
    if name == "OnlineGPClassifier":
        return importlib.import_module("._estimators.classifier", __name__).OnlineGPClassifier
    if name == "OnlineGPForecaster":
        return importlib.import_module("._estimators.forecaster", __name__).OnlineGPForecaster
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
