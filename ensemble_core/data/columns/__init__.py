"""What a column holds, and its values as floats."""
