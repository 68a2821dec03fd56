"""The bagging recipe: its estimators, its samples, and what members say of the rows they missed."""
