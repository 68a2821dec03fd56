"""Work on a Dask cluster. Only `session` may be imported without Dask installed."""
