"""The rivals: river's strongest models, scikit-learn's boosting, and CatBoost."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

RIVER: dict[str, Callable[[], Any]] = {}
CLASSIFIERS: dict[str, Callable[[], Any]] = {}
try:
    from river import forest, linear_model, neighbors, preprocessing, tree
except ModuleNotFoundError:
    print("Skipping river's regressors: pip install -e '.[peers]'", file=sys.stderr)
else:
    RIVER = {
        "linear": lambda: linear_model.BayesianLinearRegression(),
        "k nearest": lambda: neighbors.KNNRegressor(engine=neighbors.LazySearch(1000)),
        "Hoeffding tree": lambda: tree.HoeffdingAdaptiveTreeRegressor(seed=0),
        "adaptive forest": lambda: forest.ARFRegressor(seed=0),
        "Mondrian forest": lambda: forest.AMFRegressor(seed=0),
    }
    CLASSIFIERS = {
        "softmax regression": lambda: (
            preprocessing.StandardScaler() | linear_model.SoftmaxRegression()
        ),
        "Hoeffding tree": tree.HoeffdingTreeClassifier,
        "adaptive forest": lambda: forest.ARFClassifier(seed=0),
        "Mondrian forest": lambda: forest.AMFClassifier(seed=0),
    }


def scaled(name: str) -> Any:
    """That regressor, with inputs and target standardised as they arrive."""
    return preprocessing.StandardScaler() | preprocessing.TargetStandardScaler(RIVER[name]())


def as_dicts(X: np.ndarray) -> Iterator[dict[int, float]]:
    return (dict(enumerate(row)) for row in X.tolist())


def held_out(name: str, X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    model = scaled(name)
    for x, target in zip(as_dicts(X), y.tolist(), strict=True):
        model.learn_one(x, target)
    return np.array([model.predict_one(x) for x in as_dicts(X_test)])


def prequential(name: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's prediction, made before it is learnt."""
    model, predictions = scaled(name), []
    for x, target in zip(as_dicts(X), y.tolist(), strict=True):
        predictions.append(model.predict_one(x) if predictions else 0.0)
        model.learn_one(x, target)
    return np.array(predictions)


def boosting(rows: int, labels: bool = False) -> Any:
    """Up to 1,000 trees, stopped early; or its defaults, if there are too few rows for that."""
    kind = HistGradientBoostingClassifier if labels else HistGradientBoostingRegressor
    stopped = {"max_iter": 1000, "early_stopping": True} if rows >= 500 else {}
    return kind(random_state=0, **stopped)


def has_catboost() -> bool:
    """Whether CatBoost is installed. If it is not, this says so."""
    found = importlib.util.find_spec("catboost") is not None
    if not found:
        print("Skipping CatBoost: pip install -e '.[peers]'", file=sys.stderr)
    return found


def catboost(X: pd.DataFrame, *, labels: bool = False, tiny: bool = False) -> Any:
    """CatBoost on its defaults and one thread, with the text columns of `X` as categories."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if labels else CatBoostRegressor
    return kind(
        cat_features=text_columns(X),
        iterations=20 if tiny else None,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )


def text_columns(X: pd.DataFrame) -> list[str]:
    return [name for name in X if X[name].dtype.kind not in "biufM"]


def with_text_filled(X: pd.DataFrame) -> pd.DataFrame:
    """CatBoost refuses a missing category, so that becomes a category of its own."""
    return X.assign(**{name: X[name].fillna("?").astype(str) for name in text_columns(X)})
