"""All that a forecaster has learnt, as a value and as a document."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ..._forecasting import records
from ..._forecasting.series import Task
from ..._frames.columns import Columns
from ..._frames.zones import Zone
from ..._storage.records import Node, Record, build, describe

UNCHANGED = "The forecaster is as it was before this call."

Tables = dict[Hashable, np.ndarray]  # by series: rows of a time, inputs and a value, in order


class Labels(NamedTuple):
    """What the columns were called, so that later tables can be read alike. None is no name."""

    time: Hashable = None
    keys: tuple[Hashable, ...] = ()  # of the columns that together name a row's series


class Panel(NamedTuple):
    """A call replaces it at once, so one that fails changes nothing."""

    task: Task
    way: str  # of writing dates, once text has shown it
    inputs: Columns
    series: Any  # a dict by name. A lone series is called None, and several keys make a tuple
    labels: Labels = Labels()
    absent: str = "missing"

    def in_zone(self, zone: Zone) -> "Panel":
        """With what later timestamps have shown of its zone."""
        series = self.series
        if zone.name != self.task.zone.name:
            series = {
                name: one._replace(clock=one.clock._replace(zone=zone))
                for name, one in series.items()
            }
        return self._replace(task=self.task._replace(zone=zone), series=series)


RECORDS = records.RECORDS | {
    "Panel": Record.of(Panel, "task way inputs series labels absent"),
    "PanelLabels": Record.of(Labels, "time keys"),
}


def describe_panel(panel: Panel | None) -> Node:
    return describe(panel and panel._replace(series=tuple(panel.series.values())), RECORDS)


def build_panel(document: Node) -> Panel | None:
    panel = build(document, RECORDS)
    return panel and panel._replace(series={one.name: one for one in panel.series})
