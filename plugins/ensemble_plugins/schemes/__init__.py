"""The built-in schemes."""

from ensemble_core.kit import Parts, hookimpl
from ensemble_plugins.schemes.adaboost import AdaBoost
from ensemble_plugins.schemes.newton import Newton


@hookimpl
def ensemble_schemes() -> Parts:
    return {"adaboost": AdaBoost, "newton": Newton}
