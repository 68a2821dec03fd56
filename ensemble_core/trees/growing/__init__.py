"""Growing one tree from binned rows and their gradients, labels or targets.

Start at `grower`, which calls one kernel for the whole tree: `by_level` or `by_node`. Both
build `histograms`, scan them for `splits`, add `nodes` and partition `rows`. `workspace`
describes the parameters and arrays that all of these share.
"""
