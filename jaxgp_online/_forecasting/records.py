"""The names that a forecaster's parts have in a file or a pickle."""

from .._storage.records import Record
from .clock_records import CLOCK_RECORDS
from .effects import Calendar, Effect
from .episodes import Episodes, Recurrence
from .fit import Fit
from .holidays import Holidays
from .inputs import Inputs
from .kalman import Belief
from .laws import Bounds, Demand
from .prior import Prior
from .series import Series, Task
from .spread import Profile, Tail, Tails
from .views import Scale, View

RECORDS = CLOCK_RECORDS | {
    "SeriesTask": Record.of(Task, "time_kind zone input_kinds periods holidays"),
    "Series": Record.of(Series, "name kept clock seen schedule inputs fit"),
    "Holidays": Record.of(Holidays, "country days names"),
    "SeriesInputs": Record.of(Inputs, "columns codes centres scales low high"),
    "SeriesFit": Record.of(Fit, "views fence tracker demand bounds tails calendar episodes"),
    "View": Record.of(View, "scale prior belief weight profile"),
    "Scale": Record.of(Scale, "offset spread is_root knee", level="centre"),
    "SeriesPrior": Record.of(
        Prior, "periods middle span levels inputs shifts vector cycle is_detailed levelling"
    ),
    "SeriesBelief": Record.of(Belief, "time explained", states="mean"),
    "Profile": Record.of(Profile, "periods factors far_factor"),
    "Demand": Record.of(Demand, "rate usual is_whole"),
    "Bounds": Record.of(Bounds, "low high is_reached is_whole"),
    "Tails": Record.of(Tails, "below above"),
    "Tail": Record.of(Tail, "degrees factor"),
    "SeriesEvents": Record.of(Calendar, "events effects sizes"),
    "Effect": Record.of(Effect, "intercept slope variance"),
    "Episodes": Record.of(Episodes, "sizes durations recurrence shift_size"),
    "Recurrence": Record.of(Recurrence, "effect share duration"),
}
