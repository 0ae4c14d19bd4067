"""SOGP, POG and ExactGP behind the contract in `contract`. Only they open a posterior."""

from .contract import MAX_CAPACITY, Method, Model
from .exact import ExactGP
from .pog import POG
from .sogp import SOGP
from .state import (
    Dictionary,
    GradientDictionary,
    Info,
    Layout,
    Points,
    State,
    Status,
    layout_of,
    points_of,
    with_learnt,
    with_model,
)
from .statespace import StateSpaceGP
