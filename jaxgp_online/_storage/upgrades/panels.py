"""A forecaster's times, clocks and options, from version 3 to version 4.

A date had its offset packed into it, and one record served every calendar. A date is now an exact
instant, and a clock has the zone and one of three calendars. Each row keeps its position.
"""

import numpy as np

from ..._frames import times
from ..._frames.zones import NO_ZONE, Zone, zone_after, zone_named
from ..parts import PARTS
from ..records import Node, Rules, describe

_HOUR, _DAY, _WEEK = 3600.0, 86_400.0, 604_800.0


def _forecaster_from_3(forecaster: Node) -> Node:
    return {"holidays": None, "absent": "missing", "n_jobs": None} | forecaster


def _panel_from_3(panel: Node) -> Node:
    task, series = panel["task"], panel["series"]
    is_dated = task["time_kind"] == "date"
    zone = _zone(task["zone"], series) if is_dated else NO_ZONE
    labels = {"type": "PanelLabels", "keys": () if series[0]["name"] is None else (None,)}
    return panel | {
        "task": task | {"zone": describe(zone, PARTS)},
        "series": tuple(_series(one, zone, is_dated) for one in series),
        "labels": labels,
    }


def _zone(name: str, series: tuple[Node, ...]) -> Zone:
    """Only a name was noted, if there was one, but the kept rows have their offsets."""
    if zone_named(name):
        return Zone(name)
    cells = np.concatenate([one["kept"]["table"]["rows"][:, 0] for one in series])
    instants, offsets = times.unpacked(cells)
    return zone_after(None, instants, offsets, "") if name or offsets.any() else NO_ZONE


def _series(one: Node, zone: Zone, is_dated: bool) -> Node:
    rows = np.array(one["kept"]["table"]["rows"])
    time_of_day = 0.0
    if is_dated:
        instants, offsets = times.unpacked(rows[:, 0].copy())
        rows[:, 0] = np.round(instants, 6)
        time_of_day = float((instants[-1] + offsets[-1]) % _DAY)
    kept = one["kept"] | {"table": {"type": "Table", "rows": rows}}
    return one | {"kept": kept, "clock": _clock(one["clock"], zone, time_of_day)}


def _clock(old: Node, zone: Zone, time_of_day: float) -> Node:
    origin, step, slots = old["origin"], old["step"], np.asarray(old["slots"])
    is_elapsed = False
    grid: Node
    if day := old["day_of_month"]:
        anchor = {"type": "Anchor", "day": day}
        if old["shuns_weekends"]:
            anchor |= {"weekdays": "1111100", "roll": "backward" if day > 15 else "forward"}
        grid = {"type": "MonthlyCalendar", "origin": int(origin), "anchors": (anchor,)}
        grid |= {"months": round(step * 12 / old["year"]), "time_of_day": time_of_day}
    elif len(slots):
        grid = {"type": "WeeklyCalendar", "origin": origin, "step": step, "cycle": _WEEK}
        grid |= {"slots": slots * step, "are_open": np.ones(len(slots), bool)}
    else:
        if is_elapsed := zone != NO_ZONE and step <= _HOUR:
            origin = float(zone.instants(np.array([origin]))[0])
        grid = {"type": "EvenCalendar", "origin": origin, "step": step}
    kept = {name: old[name] for name in ("type", "kind", "year")}
    return kept | {"grid": grid, "zone": describe(zone, PARTS), "is_elapsed": is_elapsed}


def _fit_from_3(fit: Node) -> Node:
    bounds = {"type": "Bounds", "low": fit.pop("floor")}
    return fit | {"bounds": bounds}


PANEL_RULES: Rules = {
    "OnlineGPForecaster": _forecaster_from_3,
    "Panel": _panel_from_3,
    "SeriesFit": _fit_from_3,
}
