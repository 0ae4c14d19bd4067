"""What an estimator refuses before it allocates anything."""

import contextlib
from pathlib import Path

import psutil

from .settings import Settings

MOST_INPUTS, MOST_TARGETS = 10_000, 1_000
# Copies that are alive at once while a tuning runs, beside those that each output holds.
_WORKING_MATRICES, _WORKING_RESERVOIRS, _WORKING_FEATURES = 16, 8, 5
_HELD_MATRICES, _HELD_RESERVOIRS = 4, 4
_FEATURES_OF_A_COLUMN, _MOST_ADDITIVE = 10, 1024
_WORKING_CLASS_COLUMNS = 32  # for each kept row and class
CGROUPS = Path("/sys/fs/cgroup")
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # a container's, in both versions


def check_size(settings: Settings, inputs: int, targets: int, classes: int = 0) -> None:
    for name, count, most in (("inputs", inputs, MOST_INPUTS), ("targets", targets, MOST_TARGETS)):
        if count > most:
            raise ValueError(
                f"There are {count:,} {name}, but the limit is {most:,}. Select some, or reduce "
                "them with PCA. If rows and columns are swapped, transpose them."
            )
    outputs = 1 if settings.shared else targets
    matrices = settings.capacity**2 * (_WORKING_MATRICES + _HELD_MATRICES * outputs)
    cells = (inputs + targets // outputs + 3) * (_WORKING_RESERVOIRS + _HELD_RESERVOIRS * outputs)
    features = settings.capacity + min(_FEATURES_OF_A_COLUMN * inputs, _MOST_ADDITIVE)
    per_row = cells + _WORKING_FEATURES * features + _WORKING_CLASS_COLUMNS * classes
    rows = settings.reservoir_size * per_row
    if (needed := 8 * (matrices + rows)) > (free := _free_bytes()):
        option = "capacity" if matrices > rows else "reservoir_size"
        outcomes = f"{classes} classes" if classes else f"{targets:,} target(s)"
        raise MemoryError(
            f"capacity={settings.capacity} and reservoir_size={settings.reservoir_size}, with "
            f"{inputs:,} input(s) and {outcomes}, may need {needed / 1e9:.1f} GB, but "
            f"{free / 1e9:.1f} GB is free. Lower `{option}`"
            + (", or set `shared=True`." if outputs > 1 else ".")
        )


def _free_bytes() -> int:
    free, process = [psutil.virtual_memory().available], psutil.Process()
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        free.append(limit - process.memory_info().vms)
    for name in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            free.append(int((CGROUPS / name).read_text()) - process.memory_info().rss)
    return max(min(free), 0)
