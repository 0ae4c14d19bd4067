"""The names that a clock and its calendars have in a file or a pickle."""

from .._storage.parts import PARTS
from .._storage.records import Record
from .calendars.even import Even
from .calendars.monthly import Anchor, Monthly
from .calendars.weekly import Weekly
from .clock import Clock

CLOCK_RECORDS = PARTS | {
    "Clock": Record.of(Clock, "kind grid year zone is_elapsed"),
    "EvenCalendar": Record.of(Even, "origin step is_regular"),
    "WeeklyCalendar": Record.of(Weekly, "origin step cycle slots are_open"),
    "MonthlyCalendar": Record.of(Monthly, "origin months anchors time_of_day"),
    "Anchor": Record.of(Anchor, "day weekdays roll later"),
}
