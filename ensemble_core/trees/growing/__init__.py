"""Growing a tree from binned rows and their gradients, labels or targets."""
