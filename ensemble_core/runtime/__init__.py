"""What every other layer runs on: threads, numba's settings, progress, errors and imports."""
