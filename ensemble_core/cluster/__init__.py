"""Training on a Dask cluster. Only `session` can be imported without Dask installed.

`tasks` sends whole members to the workers. `partitions` runs one fit on rows that are spread over
the workers, which add up their sums through `backend` and `communicator`.
"""
