"""Gaussian-process regression on a stream, in JAX, in fixed memory."""

from . import kernels, objectives
from ._bulk import absorb
from ._methods.exact import ExactGP
from ._methods.pog import POG
from ._methods.sogp import SOGP
from ._prediction import predict, sample
from ._state import Info, State, Status
from ._stream import init, step, update
from ._training import fit
from ._transfer import merge, rebase

__all__ = [
    "POG",
    "SOGP",
    "ExactGP",
    "Info",
    "State",
    "Status",
    "absorb",
    "fit",
    "init",
    "kernels",
    "merge",
    "objectives",
    "predict",
    "rebase",
    "sample",
    "step",
    "update",
]
