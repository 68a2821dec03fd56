"""Moved to `data.backends`."""

from ensemble_core.data.backends import SHARD_ROWS as SHARD_ROWS
