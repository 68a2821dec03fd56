"""The preprocessing that the built-in learners share."""
