"""Threads, compilation, progress and errors: what every layer runs on."""
