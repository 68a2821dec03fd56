"""The built-in combiners."""

from ensemble_combiners.average import Average
from ensemble_combiners.greedy import Greedy
from ensemble_combiners.hedge import Hedge
from ensemble_combiners.majority import Majority
from ensemble_combiners.median import Median
from ensemble_combiners.plurality import Plurality
from ensemble_combiners.pool import Pool
from ensemble_combiners.prune import Prune
from ensemble_combiners.soft import Soft
from ensemble_combiners.stacking import Stacking
from ensemble_combiners.weighted import Weighted
from ensemble_core.kit import Parts, hookimpl


@hookimpl
def ensemble_combiners() -> Parts:
    return {
        "majority": Majority,
        "plurality": Plurality,
        "weighted": Weighted,
        "soft": Soft,
        "average": Average,
        "median": Median,
        "stacking": Stacking,
        "pool": Pool,
        "greedy": Greedy,
        "hedge": Hedge,
        "prune": Prune,
    }
