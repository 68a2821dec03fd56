"""The built-in losses."""

from ensemble_core.kit import Parts, hookimpl
from ensemble_plugins.losses.l2 import SquaredError
from ensemble_plugins.losses.log_loss import LogLoss
from ensemble_plugins.losses.margin import CappedExponential, Exponential, Hinge, ModifiedHuber
from ensemble_plugins.losses.poisson import Poisson
from ensemble_plugins.losses.quantile import AbsoluteError, Quantile
from ensemble_plugins.losses.robust import Huber, Tukey


@hookimpl
def ensemble_losses() -> Parts:
    return {
        "l2": SquaredError,
        "l1": AbsoluteError,
        "huber": Huber,
        "tukey": Tukey,
        "quantile": Quantile,
        "poisson": Poisson,
        "log_loss": LogLoss,
        "exponential": Exponential,
        "capped_exponential": CappedExponential,
        "hinge": Hinge,
        "modified_huber": ModifiedHuber,
    }
