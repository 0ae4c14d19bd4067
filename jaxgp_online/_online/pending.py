"""The last step in upgrading a file of version 1 or 2: learning the rows that it held apart."""

import copy
import dataclasses

from .output import Output
from .posterior import Posterior
from .settings import Settings


def with_pending_learnt(output: Output, settings: Settings) -> Output:
    """The file's predictions included those rows, so they are learnt by its own rule for swaps."""
    rows, output = output.pending, output._replace(pending=None)
    if rows is None or output.fit is None:
        return output if rows is None else output.learn(settings, rows)
    output = _admitting(output, "cautious", "unheld").learn(settings, rows)
    return _admitting(output, "unheld", "cautious")


def _admitting(output: Output, old: str, new: str) -> Output:
    """Under "unheld", earlier rows do not hold back a swap."""
    state = output.posterior.state
    if getattr(state.model, "admission", None) != old:
        return output
    object.__setattr__(model := copy.copy(state.model), "admission", new)
    return output._replace(posterior=Posterior(dataclasses.replace(state, model=model)))
