"""The boosting recipe: its estimators, its one loop, and the additive model that results."""
