"""One module per subject. Each has `cases(folder)`, which yields its `Case`s."""
