"""Table files.

Reading goes `rows` -> `header` -> `files`, which asks `notation` what text means.
`training` and `matching` make of that the input to a fit and to a fitted model, and
`prediction_files` the input to a blend. `writing` writes results.
"""
