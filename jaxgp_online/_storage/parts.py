"""The names in a document of the parts that all estimators share."""

from .._calendar.names import Event
from .._features.categories import Categories
from .._features.encoding import Encoding
from .._features.warp import Warp
from .._frames.cells import Reading
from .._frames.columns import Columns
from .._frames.zones import Zone
from .._history.kept import Kept
from .._history.outliers import Fence
from .._history.schedule import Schedule
from .._history.table import Table
from .._history.tracker import Shape, Tracker
from .records import STATES, Record
from .upgrades.readings import LiteralReading, OwnClocks

PARTS = STATES | {
    "Columns": Record.of(Columns, "width labels kinds has_grown ways reading names zones"),
    "Reading": Record.of(Reading, ""),
    "LiteralReading": Record.of(LiteralReading, ""),
    "Zone": Record.of(Zone, "name offset first last"),
    "OwnClocks": Record.of(OwnClocks, "name"),
    "Encoding": Record.of(
        Encoding,
        "kinds means deviation costs precision categories cycles until absent flagged whole",
    ),
    "Categories": Record.of(Categories, "codes effects places"),
    "Warp": Record.of(Warp, "columns centres knees slopes"),
    "Event": Record.of(Event, "rule month number weekday shift length holiday dates"),
    "Table": Record.of(Table, "", rows="values"),
    "Kept": Record.of(Kept, "table width"),
    "Tracker": Record.of(Tracker, "calibration scored errors shape"),
    "Shape": Record.of(Shape, "rows extent in_logs"),
    "Fence": Record.of(Fence, "low high reach spread run last"),
    "Schedule": Record.of(
        Schedule, "start streamed_from tuned_at is_stale rise rise_tried_at is_outdated is_urgent"
    ),
}
