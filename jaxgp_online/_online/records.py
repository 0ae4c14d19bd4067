"""The names that an estimator's parts have in a file or a pickle."""

from .._storage.parts import PARTS
from .._storage.records import Record
from .model.additive import Constant, Curves, Effects, Lines, Seasons
from .model.dictionary import Dictionary
from .model.events import Events
from .model.features import Features
from .model.inputs import Clock, Coding
from .model.labels import Indicators, Labels
from .model.local import Detail, Local
from .model.metric import Metric
from .model.model import Model, Widening
from .model.posterior import Posterior
from .model.targets import Logs, TargetScale
from .model.temporal import Level, Temporal
from .settings import Settings
from .stream.output import Output
from .stream.state import EstimatorState

RECORDS = PARTS | {
    "Learnt": Record.of(
        EstimatorState, "settings inputs targets outputs warned classes class_weights"
    ),
    "Settings": Record.of(
        Settings,
        "method capacity kernel half_life seed robust shared n_neighbors reservoir_size "
        "classifies time",
    ),
    "Output": Record.of(
        Output, "kept counts seen model tracker fence schedule outliers alarms time sites"
    ),
    "Model": Record.of(
        Model,
        "coding targets features local posterior usual_weight usual_unexplained half_life "
        "widening relevance",
    ),
    "Coding": Record.of(Coding, "encoding warp clock series_columns"),
    "TimeScale": Record.of(Clock, "column origin span"),
    "TargetScale": Record.of(TargetScale, "offset scale logs"),
    "Logs": Record.of(Logs, "floor knee calibration most_variance has_zeros"),
    "Features": Record.of(Features, "level blocks dictionary"),
    "Level": Record.of(Level, "variances timescales knots whitener"),
    "Intercept": Record.of(Constant, "scales"),
    "Lines": Record.of(Lines, "origin directions"),
    "Curves": Record.of(Curves, "columns knots rates centres scales"),
    "Effects": Record.of(Effects, "columns codes scales"),
    "Events": Record.of(Events, "events width places needs_weekend scales"),
    "Seasons": Record.of(Seasons, "periods phases scales"),
    "Dictionary": Record.of(Dictionary, "kernel metric amplitude points whitener least_novelty"),
    "Metric": Record.of(Metric, "origin rates mixing"),
    "Local": Record.of(Local, "noise temporal detail temporal_share usual_scatter prior_rows"),
    "Temporal": Record.of(Temporal, "shared own timescales metric cycles"),
    "Detail": Record.of(Detail, "metric shapes nearest"),
    "Posterior": Record.of(Posterior, "weights root"),
    "Widening": Record.of(Widening, "leads factors noise_share"),
    "Labels": Record.of(Labels, "classes offset scale moderation indicators"),
    "Indicators": Record.of(Indicators, "shares deviation"),
}
