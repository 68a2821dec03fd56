"""Which name means which part: the plugin hooks, their discovery, and lookup by name."""
