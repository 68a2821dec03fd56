"""Remarks on how a table was read. The command line prints them; a program can log them."""

import logging

logger = logging.getLogger("ensemble_core.tables")


def note(message: str) -> None:
    """Record something that was skipped, mended or inferred."""
    logger.info(message)
