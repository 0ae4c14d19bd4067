"""Matplotlib views of a posterior, a stream, a fit and an estimator.

Each function draws on `ax`, or else on the current axes, and returns them. Further keywords, such
as `label` and `color`, style its line.
"""

from ._core import error, history, order, posterior
from ._forecast import forecast
from ._learnt import calibration, effect

__all__ = ["calibration", "effect", "error", "forecast", "history", "order", "posterior"]
