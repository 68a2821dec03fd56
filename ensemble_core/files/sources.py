"""What `fit` takes in place of a table in memory, as batches that can be read again."""

from ensemble_core.data.batches import open_batches

__all__ = ["open_batches"]
