"""The names that a forecaster's parts have in a file or a pickle."""

from .._storage.records import Record
from .clock_records import CLOCK_RECORDS
from .inputs import Inputs
from .kalman import Belief
from .prior import Prior
from .series import Series, Task
from .tuning import Fit
from .views import Demand, Scale, View

RECORDS = CLOCK_RECORDS | {
    "SeriesTask": Record.of(Task, "time_kind zone input_kinds periods"),
    "Series": Record.of(Series, "name kept clock seen schedule inputs fit"),
    "SeriesInputs": Record.of(Inputs, "columns codes centres scales"),
    "SeriesFit": Record.of(Fit, "views fence tracker demand floor"),
    "View": Record.of(View, "scale prior belief weight"),
    "Scale": Record.of(Scale, "offset spread", level="centre"),
    "SeriesPrior": Record.of(Prior, "periods middle span levels inputs shifts vector"),
    "SeriesBelief": Record.of(Belief, "time explained", states="mean"),
    "Demand": Record.of(Demand, "rate usual is_whole"),
}
