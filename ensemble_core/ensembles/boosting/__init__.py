"""Boosting. A fit reads, in order: `estimators`, `parts`, `training`, `loop`, `member_fitting`."""
