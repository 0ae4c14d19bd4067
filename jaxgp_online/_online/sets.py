"""An output from rows in no order: tune once on a sample, and then absorb the rest."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from .._base.blas import one_blas_thread
from .._base.host import on_host
from .._base.rows import Rows
from .._history.kept import Kept, in_value_order, newest_count
from .._history.schedule import Schedule
from .._history.scoring import Errors
from .._history.table import Table
from .._verbs.bulk import absorb
from .memory import faded, margin_for
from .output import Output
from .posterior import Posterior
from .screening import Occasion
from .settings import Settings
from .streaming import adopted, alarmed
from .tuning import Tuned, tune

ORDERED = "ordered"
_PLAINLY = 2.0  # the further factor on the error, at which the order of a set is worth a warning
_ABSORBED_ROWS = 4096

Tables = Callable[[], Iterable[np.ndarray]]  # it gives the same tables each time


@one_blas_thread()
def learn_set(
    empty: Output,
    settings: Settings,
    tables: Tables,
    searches: bool,
    on_rows: Callable[[int], object],
) -> tuple[Output, Tuned]:
    """A half-life gives rows an age, so under one their order counts and the newest are kept."""
    kept, counts, seen, half_life = empty.kept, empty.counts, 0, settings.given_half_life
    size = settings.reservoir_size + newest_count(settings.reservoir_size)
    for part in _with_lots(empty, settings, tables):
        counts, seen = counts + len(part.lots), seen + len(part.lots)
        kept = Kept(Table(np.concatenate([kept.table.values, part.table.values])), kept.width)
        kept = kept.take(kept.survivors(size, 0, half_life is not None))
    tuned = tune(settings, kept, Occasion(half_life is not None, half_life, searches))
    schedule = Schedule(streamed_from=seen, tuned_at=seen * searches)
    output = adopted(Output(kept, counts, seen, schedule=schedule), settings, tuned)
    if searches and not half_life and faded(settings, kept, tuned, _PLAINLY * margin_for(kept, 0)):
        output = alarmed(output, (ORDERED,))
    on_rows(len(kept.lots))
    if len(kept.lots) < seen and half_life is None:
        for part in _with_lots(empty, settings, tables):
            rest = np.flatnonzero(part.lots > kept.lots.max())
            for some in np.array_split(
                rest[np.argsort(part.lots[rest])], 1 + len(rest) // _ABSORBED_ROWS
            ):
                output = _absorbed(output, settings, part.take(some).rows) if len(some) else output
                on_rows(len(some))
    return output, tuned


def _with_lots(empty: Output, settings: Settings, tables: Tables) -> Iterator[Kept]:
    """A row's lot follows from its place in the order of the values, and not of their coming."""
    seen = 0
    for table in filter(len, tables()):
        part = empty.kept.extended(table, seen + np.arange(len(table)), True, settings.seed)
        lots = np.random.default_rng([settings.seed, seen]).random(len(table))
        part.lots[in_value_order(part.rows)] = lots
        seen += len(table)
        yield part


def _absorbed(output: Output, settings: Settings, cells: Rows) -> Output:
    fit, posterior, fence = output.fit, output.posterior, output.fence
    assert fit is not None
    rows = fit.prepared(cells._replace(numbers=cells.numbers + output.seen), posterior.noise)
    mean = posterior.means(inputs := fit.mapped(rows.inputs))
    rows = rows._replace(inputs=inputs)
    if fence is not None:
        errors = Errors(rows.targets - mean, posterior.noise / rows.weights[:, None])
        errors = errors.scaled(fit.baseline.scale)
        rows = rows._replace(valid=~fence.suspects(cells, errors))
        output = alarmed(output, fence.alarms(cells._replace(valid=rows.valid), errors.residual))
    if settings.method == "pog":
        posterior = posterior.learn(rows)[0]
    else:
        with on_host():
            y, weights = posterior.shaped(rows.targets), rows.weights * rows.valid
            posterior = Posterior(absorb(posterior.state, rows.inputs, y, weights))
    outliers = output.outliers + int(np.sum(~rows.valid))
    return output._replace(posterior=posterior, outliers=outliers)
