"""What each kind of part must do: the base classes that plugins subclass."""
