"""Members' outputs on rows that they did not see: making, keeping and scoring them."""
