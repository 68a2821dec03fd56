"""Committees: different learners on the same rows, joined by a combiner."""
