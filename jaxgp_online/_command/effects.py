"""The picture of `learn`: what the main columns do, and whether the intervals hold."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxgp_online._command.record import Mistakes
from jaxgp_online._estimators import reliability
from jaxgp_online.plot._learnt import effect, promised_against_real

_MOST_COLUMNS = 5


def draw(estimator: Any, record: object) -> Figure:
    main = [name for name, share in estimator.relevance_.items() if share > 0][:_MOST_COLUMNS]
    rows, columns = divmod(len(main), 3)[0] + 1, min(len(main) + 1, 3)
    figure = Figure(figsize=(4 * columns, 3.4 * rows), layout="constrained")
    for place, name in enumerate(main, 1):
        ax = figure.add_subplot(rows, columns, place)
        try:
            effect(estimator, name, ax=ax)
        except ValueError as error:  # such as a column of categories that are all rare
            ax.set_axis_off()
            ax.text(0, 0.5, str(error), wrap=True, parse_math=False)
    if isinstance(record, Mistakes):
        curves = reliability.of_chances(*np.hstack([np.zeros((2, 0)), *record.outcomes]))
    else:
        curves = reliability.of_record(estimator)
    ax = promised_against_real(curves, figure.add_subplot(rows, columns, len(main) + 1))
    ax.set_title("on rows that it had not learnt")
    return figure
