"""Boosting. To follow a fit, read `estimators`, `training`, `loop` and `member_fitting`."""
