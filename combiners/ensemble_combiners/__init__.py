"""The built-in combiners.

To add one, subclass `kit.WeightedSum` (see `voting.py`) or `kit.Combiner` (see `Median` in
`averaging.py`), and give it a name in `ensemble_combiners` below.
"""

from ensemble_combiners import migrations as migrations
from ensemble_combiners.averaging import Average, Median
from ensemble_combiners.greedy import Greedy
from ensemble_combiners.hedge import Hedge
from ensemble_combiners.pool import Pool
from ensemble_combiners.prune import Prune
from ensemble_combiners.soft import Soft
from ensemble_combiners.stacking import Stacking
from ensemble_combiners.voting import Majority, Plurality, WeightedVote
from ensemble_core.kit import Parts, hookimpl


@hookimpl
def ensemble_combiners() -> Parts:
    return {
        "majority": Majority,
        "plurality": Plurality,
        "weighted": WeightedVote,
        "soft": Soft,
        "average": Average,
        "median": Median,
        "stacking": Stacking,
        "pool": Pool,
        "greedy": Greedy,
        "hedge": Hedge,
        "prune": Prune,
    }
