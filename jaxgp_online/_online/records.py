"""The names that an estimator's parts have in a file or a pickle."""

from .._features.categories import Categories
from .._features.encoding import Encoding
from .._features.warp import Warp
from .._frames.columns import Columns
from .._history.kept import Kept
from .._history.outliers import Fence
from .._history.schedule import Schedule
from .._history.table import Table
from .._history.tracker import Shape, Tracker
from .._storage.records import STATES, Record
from .baseline import Baseline, Trend
from .fit import Fit
from .learnt import Learnt
from .link import Link
from .metric import Metric
from .neighbours import Correction
from .output import Output
from .posterior import Posterior
from .settings import Settings

RECORDS = STATES | {
    "Learnt": Record.of(Learnt, "settings inputs targets outputs warned classes class_weights"),
    "Settings": Record.of(
        Settings,
        "method capacity kernel half_life seed robust shared n_neighbors reservoir_size classifies",
    ),
    "Columns": Record.of(Columns, "width labels kinds has_grown ways is_literal names"),
    "Output": Record.of(
        Output, "kept counts seen fit posterior tracker fence schedule outliers alarms pending"
    ),
    "Table": Record.of(Table, "", rows="values"),
    "Kept": Record.of(Kept, "table width"),
    "Posterior": Record.of(Posterior, "state"),
    "Fit": Record.of(Fit, "baseline encoding warp metric correction link usual_weight gap_floor"),
    "Baseline": Record.of(Baseline, "offset scale trend classes"),
    "Trend": Record.of(Trend, "slopes origin lowest highest"),
    "Encoding": Record.of(
        Encoding,
        "kinds means deviation costs precision categories cycles until absent flagged whole",
    ),
    "Categories": Record.of(Categories, "codes effects places"),
    "Warp": Record.of(Warp, "columns centres knees slopes"),
    "Metric": Record.of(Metric, "origin rates mixing"),
    "Correction": Record.of(
        Correction, "metric shapes noise trust levels prior_rows usual_variance least_noise"
    ),
    "Link": Record.of(Link, "slopes biases floors"),
    "Tracker": Record.of(Tracker, "calibration scored errors shape"),
    "Shape": Record.of(Shape, "rows extent"),
    "Fence": Record.of(Fence, "low high reach spread run last"),
    "Schedule": Record.of(
        Schedule, "start streamed_from tuned_at is_stale rise rise_tried_at is_outdated"
    ),
}
