"""The built-in schemes."""

from ensemble_core.kit import Parts, hookimpl
from ensemble_plugins.schemes.adaboost import AdaBoost, AdaBoostM1
from ensemble_plugins.schemes.gradient import Gradient
from ensemble_plugins.schemes.newton import Newton


@hookimpl
def ensemble_schemes() -> Parts:
    return {"adaboost": AdaBoost, "adaboost_m1": AdaBoostM1, "gradient": Gradient, "newton": Newton}
