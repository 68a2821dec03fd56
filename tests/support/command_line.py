"""Running the `ensemble` command inside the test process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pandas as pd

from ensemble_core.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        """Standard output as CSV, with every cell as text."""
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), dtype=str, keep_default_na=False)


def ensemble(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            return Result(exit.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("The command must end by exiting.")
