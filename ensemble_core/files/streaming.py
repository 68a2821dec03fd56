"""A training file that is never whole in memory."""

from ensemble_core.files.training import TrainingFile as TrainingStream

__all__ = ["TrainingStream"]
