"""`Predictions` on disk: a NumPy archive, written atomically and read without unpickling."""

import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ensemble_core.ensembles.held_out.answers import Answers
from ensemble_core.ensembles.held_out.predictions import Predictions
from ensemble_core.runtime.arrays import Array
from ensemble_core.runtime.errors import InputError
from ensemble_core.storage.archive import replacing

VERSION = 1
_PER_ROW = ("codes", "weight", "groups", "folds", "rows")
_PER_MEMBER = ("values", "votes", "present")


def write_predictions(predictions: Predictions, path: str | PathLike[str]) -> None:
    own = predictions.answers.values()
    arrays: dict[str, Any] = {name: getattr(predictions, name) for name in _PER_ROW} | {
        "version": VERSION,
        "names": predictions.names,
        "kinds": [answers.kind for answers in own],
        "worths": [answers.worth for answers in own],
        "classes": None if predictions.classes is None else predictions.classes.tolist(),
        "ordered": predictions.ordered,
        "by_votes": predictions.by_votes,
        "n_splits": len(predictions.splits),
    }
    for number, answers in enumerate(own):
        arrays |= {f"{name}_{number}": getattr(answers, name) for name in _PER_MEMBER}
    for number, (train, test) in enumerate(predictions.splits):
        arrays |= {f"train_{number}": train, f"test_{number}": test}
    arrays = {name: np.asarray(array) for name, array in arrays.items() if array is not None}
    if "classes" in arrays and arrays["classes"].dtype == object:
        raise InputError("Only labels that are text, numbers or booleans can be saved.")
    with replacing(Path(path)) as file:
        np.savez(file, **arrays)


def read_predictions(path: str | PathLike[str]) -> Predictions:
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
            if arrays["version"] != VERSION:
                raise ValueError(f"its format is version {arrays['version']}, not {VERSION}")
            return _restore(arrays)
    except (ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a file of predictions, or is damaged: {error}") from None


def _restore(arrays: Any) -> Predictions:
    predictions = Predictions.__new__(Predictions)
    for name in (*_PER_ROW, "classes"):
        setattr(predictions, name, arrays.get(name))
    predictions.ordered, predictions.by_votes = bool(arrays["ordered"]), bool(arrays["by_votes"])
    predictions.splits = [
        (arrays[f"train_{number}"], arrays[f"test_{number}"])
        for number in range(arrays["n_splits"])
    ]
    members = zip(*(arrays[key].tolist() for key in ("names", "kinds", "worths")), strict=True)
    predictions.answers = {
        name: Answers(kind, *(arrays.get(f"{key}_{number}") for key in _PER_MEMBER), worth)  # type: ignore[call-arg]
        for number, (name, kind, worth) in enumerate(members)
    }
    n_rows, n_classes = len(predictions), predictions.n_classes
    for answers in predictions.answers.values():
        wide = (n_classes,) if answers.kind in ("proba", "score") else ()
        _check_shape(answers.values, (n_rows, *wide))
        _check_shape(answers.votes, (n_rows,))
        _check_shape(answers.present, (n_rows,))
    for name in _PER_ROW:
        _check_shape(getattr(predictions, name), (n_rows,))
    return predictions


def _check_shape(array: Array | None, shape: tuple[int, ...]) -> None:
    if array is not None and array.shape != shape:
        raise ValueError(f"an array has shape {array.shape} instead of {shape}")
