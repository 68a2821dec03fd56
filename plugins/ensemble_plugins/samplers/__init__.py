"""The built-in samplers."""

from ensemble_core.kit import Parts, hookimpl
from ensemble_plugins.samplers.balanced import Balanced
from ensemble_plugins.samplers.bootstrap import Bootstrap
from ensemble_plugins.samplers.subsample import Subsample
from ensemble_plugins.samplers.subspace import Subspace
from ensemble_plugins.samplers.weighted import Weighted


@hookimpl
def ensemble_samplers() -> Parts:
    return {
        "bootstrap": Bootstrap,
        "subsample": Subsample,
        "subspace": Subspace,
        "balanced": Balanced,
        "weighted": Weighted,
    }
