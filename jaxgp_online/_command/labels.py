"""A target's cells as a classifier's labels."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxgp_online._frames.cells import code_of, name_of
from jaxgp_online._online.model.labels import MOST_CLASSES
from jaxgp_online._tables.notes import TableError


class Labels:
    """The classes so far. `TRUE` is the same class as `true`, and 1.0 as 1."""

    def __init__(self, target: str, classes: Iterable[Any]) -> None:
        self._target = target
        self._classes = {_key(label): label for label in classes}

    def __len__(self) -> int:
        return len(self._classes)

    def read(self, values: np.ndarray, lines: np.ndarray) -> np.ndarray:
        labels = []
        for value, line in zip(values.tolist(), lines, strict=True):
            if (key := _key(value)) not in self._classes:
                self._classes[key] = self._new_class(value, line)
            labels.append(self._classes[key])
        return np.array(labels, object if isinstance(labels[0], str) else None)

    def _new_class(self, value: str | float, line: int) -> str | int:
        cell = f"line {line}, column {self._target!r}: {value!r:.40}"
        if len(self) == MOST_CLASSES:
            raise TableError(
                f"{cell} passes the limit of {MOST_CLASSES} classes; if the target is a quantity, "
                "write it as bare numbers and leave out --classify, or else merge rare classes"
            )
        if isinstance(value, float) and not (value.is_integer() and abs(value) < 2**53):
            raise TableError(f"{cell} is no class; give classes as text or as whole numbers")
        return value if isinstance(value, str) else int(value)


def _key(label: Any) -> Any:
    return code_of(name_of(label) if name_of(label) is not None else label)
