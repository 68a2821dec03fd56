"""The adapter for other libraries' estimators. `fitting.py` puts its steps together."""
