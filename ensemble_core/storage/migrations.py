"""Reading the files of earlier releases: from an old stored form to the present one.

Plugins declare the migrations of their classes in the same way, with `kit.migrate_from`.
"""

from collections.abc import Callable

from ensemble_core.runtime.storable import MIGRATIONS, Fields, Migration, migrate_from
from ensemble_core.storage.archive import VERSION

# Version 1 used the names of the Python classes.
_RENAMED = {
    "Additive": "boosted_model",
    "AnswerSheet": "held_out_predictions",
    "Answers": "member_predictions",
    "NotSaved": "not_saved",
    "Preprocessing": "preprocessor",
    "Probe": "probe",
    "Record": "boosting_run",
    "ReleafedClassifier": "refitted_tree_classifier",
    "ReleafedRegressor": "refitted_tree_regressor",
    "Renumbered": "relabelled_classifier",
    "Schema": "schema",
    "Stage": "cascade_stage",
    "Stages": "cascade_model",
    "Term": "weighted_member",
    "Tree": "tree",
}
migrate_from(
    1,
    {f"ensemble_core:{old}": Migration(f"ensemble_core:{new}") for old, new in _RENAMED.items()},
)


def migrated(name: str, version: int) -> tuple[str | None, Callable[[Fields], Fields]]:
    """Return a class's present stored name, and the function that brings its fields up to date."""
    current: str | None = name
    changes = []
    for old in range(version, VERSION):
        if current and (step := MIGRATIONS.get((old, current))):
            current = step.name
            changes.append(step.change)

    def change(fields: Fields) -> Fields:
        for apply in changes:
            fields = apply(fields)
        return fields

    return current, change
