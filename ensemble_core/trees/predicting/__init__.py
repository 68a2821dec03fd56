"""Predicting with many trees in one pass over the rows."""
