"""How the learners in version 1 model files become today's."""

from ensemble_core.kit import Migration, migrate_from

_RENAMED = {
    "Encoder": "encoder",
    "LibraryClassifier": "library_classifier",
    "LibraryRegressor": "library_regressor",
    "Network": "network",
    "Ramps": "piecewise_linear_encoding",
    "Space": "standardiser",
}
migrate_from(
    1,
    {
        f"ensemble_plugins:{old}": Migration(f"ensemble_plugins:{new}")
        for old, new in _RENAMED.items()
    },
)
