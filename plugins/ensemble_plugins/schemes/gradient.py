"""Gradient boosting (Friedman 2001)."""

from ensemble_plugins.schemes._descent import Descent


class Gradient(Descent):
    """Any regressor is fitted to the gradient. A search sets each leaf, or else the one step.

    Args:
        loss: What to descend; None for `log_loss` or `l2`.
    """

    uses_hessian = False
    tree = {"max_depth": 3, "category_smoothing": 10.0}
