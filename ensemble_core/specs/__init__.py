"""From specs (names, tables and config files) to parts, and from parts back to configs."""
