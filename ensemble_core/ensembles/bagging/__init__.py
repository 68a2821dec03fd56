"""Bagging: one learner, fitted many times to samples of the rows and columns."""
