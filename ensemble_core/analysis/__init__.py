"""What a fitted ensemble can tell about itself."""
