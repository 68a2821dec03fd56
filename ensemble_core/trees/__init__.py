"""Histogram tree growing, and the fitted tree as plain arrays."""
