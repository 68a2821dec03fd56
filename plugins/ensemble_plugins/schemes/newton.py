"""Newton boosting (Chen and Guestrin 2016)."""

from ensemble_plugins.schemes._descent import Descent


class Newton(Descent):
    """Each member is a second-order step on a loss; beyond two classes, one member per class.

    Args:
        loss: What to descend; None for `log_loss` or `l2`. Where its Hessian can vanish, members
            are fitted to the gradient and their steps are found by search.
    """

    tree = {
        "max_depth": 6,
        "l2_regularization": 1.0,
        "min_child_weight": 0.01,
        "max_features": 0.5,
        "splitter": "mixed",
        "category_smoothing": 10.0,
    }

    @property
    def uses_hessian(self) -> bool:  # type: ignore[override]
        return self.loss_.is_curved
