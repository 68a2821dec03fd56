"""The five contracts, and the registry that turns specs into parts."""
