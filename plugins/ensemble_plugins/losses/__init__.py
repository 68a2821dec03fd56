"""The built-in losses."""

from ensemble_core.kit import Parts, hookimpl
from ensemble_plugins.losses.l2 import SquaredError
from ensemble_plugins.losses.log_loss import LogLoss


@hookimpl
def ensemble_losses() -> Parts:
    return {"l2": SquaredError, "log_loss": LogLoss}
