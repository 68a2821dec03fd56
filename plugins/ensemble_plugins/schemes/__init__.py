"""The built-in schemes."""

from ensemble_core.kit import Parts, hookimpl
from ensemble_plugins.schemes.adaboost import AdaBoost, AdaBoostM1
from ensemble_plugins.schemes.adaboost_mh import AdaBoostMH
from ensemble_plugins.schemes.adaboost_r2 import AdaBoostR2
from ensemble_plugins.schemes.arc_gv import ArcGV
from ensemble_plugins.schemes.brownboost import BrownBoost
from ensemble_plugins.schemes.filterboost import FilterBoost
from ensemble_plugins.schemes.filtering import Filtering
from ensemble_plugins.schemes.gentleboost import GentleBoost
from ensemble_plugins.schemes.gradient import Gradient
from ensemble_plugins.schemes.l2boost import L2Boost
from ensemble_plugins.schemes.logitboost import LogitBoost
from ensemble_plugins.schemes.lpboost import LPBoost
from ensemble_plugins.schemes.madaboost import MadaBoost
from ensemble_plugins.schemes.newton import Newton
from ensemble_plugins.schemes.real_adaboost import RealAdaBoost
from ensemble_plugins.schemes.totally_corrective import TotallyCorrective


@hookimpl
def ensemble_schemes() -> Parts:
    return {
        "newton": Newton,
        "gradient": Gradient,
        "l2boost": L2Boost,
        "adaboost": AdaBoost,
        "adaboost_m1": AdaBoostM1,
        "adaboost_mh": AdaBoostMH,
        "adaboost_r2": AdaBoostR2,
        "real_adaboost": RealAdaBoost,
        "gentleboost": GentleBoost,
        "logitboost": LogitBoost,
        "madaboost": MadaBoost,
        "filterboost": FilterBoost,
        "arc_gv": ArcGV,
        "brownboost": BrownBoost,
        "lpboost": LPBoost,
        "totally_corrective": TotallyCorrective,
        "filtering": Filtering,
    }
