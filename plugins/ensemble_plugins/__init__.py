"""The built-in learners, schemes, samplers, losses and presets: ordinary plugins."""
