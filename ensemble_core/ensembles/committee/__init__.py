"""The committee recipe: its estimators, each member's seat, and its size for a table."""
