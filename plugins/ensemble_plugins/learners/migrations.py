"""How the learners in version 1 model files become today's."""

from collections.abc import Callable
from typing import Any

from ensemble_core.kit import Migration, migrate_from

Fields = dict[str, Any]

_RENAMED_ATTRIBUTES = {"space_": "standardiser_", "ramps_": "piecewise_linear_"}


def _rename_attributes(fields: Fields) -> Fields:
    return {_RENAMED_ATTRIBUTES.get(name, name): value for name, value in fields.items()}


def _add_categories(fields: Fields) -> Fields:
    return {"categories_": [], **fields}


def _helper(name: str, change: Callable[[Fields], Fields] = dict) -> Migration:
    return Migration(f"ensemble_plugins:{name}", change)


migrate_from(
    1,
    {
        "ensemble_plugins:Encoder": _helper("encoder"),
        "ensemble_plugins:LibraryClassifier": _helper("library_classifier", _add_categories),
        "ensemble_plugins:LibraryRegressor": _helper("library_regressor", _add_categories),
        "ensemble_plugins:Network": _helper("network"),
        "ensemble_plugins:Ramps": _helper("piecewise_linear_encoding"),
        "ensemble_plugins:Space": _helper("standardiser"),
    },
)
for _learner in "gaussian_process", "knn", "mlp", "svm":
    _name = f"ensemble-parts:learner:{_learner}"
    migrate_from(1, {_name: Migration(_name, _rename_attributes)})
