"""Moved to `data.dataset`."""

from ensemble_core.data.dataset import Timeline as Timeline
