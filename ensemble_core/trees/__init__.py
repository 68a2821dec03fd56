"""Decision trees: the fitted tree, how one is grown, and how many of them predict together."""
