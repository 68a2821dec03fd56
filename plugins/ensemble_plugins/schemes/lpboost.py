"""LPBoost (Demiriz, Bennett and Shawe-Taylor 2002)."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ensemble_core.kit import (
    Array,
    Candidate,
    EndOfRun,
    Fraction,
    Problem,
    Reweighting,
    Run,
    Scheme,
    Targets,
    Verdict,
)
from ensemble_plugins.schemes._soft_margin import SoftMargin

NUS = (0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02)
USUAL_NU = 0.1
LEAST_GAIN = 1e-7


class LPBoost(Reweighting):
    """After each member, a linear program sets all coefficients for the best soft margin.

    Args:
        nu: The share of rows that may fall short of the margin. "auto" chooses it on held-back
            rows.
    """

    revises = True
    needs_all_rows = True
    takes_rate = False
    calibration = "always"
    tree_depth = 1  # With no rate to slow them, deeper trees soon fit wrong labels.
    max_rounds = 100
    attention = Scheme.attention

    def __init__(self, nu: Fraction | Literal["auto"] = "auto") -> None:
        self.nu = nu

    def choices(self) -> Sequence[Mapping[str, Any]]:
        return [{"nu": nu} for nu in NUS] if self.nu == "auto" else ()

    def default_metric(self, n_classes: int) -> str:
        # With too small a `nu` the vote may still rank the rows, but its sign is arbitrary.
        return "accuracy"

    def pose(self, run: Run) -> Sequence[Problem]:
        if "program" not in run.state:
            run.state["program"] = self._program(run)
        factors = run.state["program"].factors
        return [Targets(lambda rows: (rows.y, factors[rows.span]))]

    def weigh(self, run: Run, members: Sequence[Candidate]) -> Verdict:
        program: SoftMargin = run.state["program"]
        agreement = _agreement(run, members[0])
        edge = program.edge(agreement)
        if edge <= program.objective + LEAST_GAIN:
            if run.members and self.nu != "auto" and program.objective < LEAST_GAIN:
                warnings.warn(
                    f"LPBoost found no margin with nu={self.nu}, so its vote means little. "
                    "Raise nu above twice the share of wrong labels, or leave it at 'auto'.",
                    stacklevel=1,
                )
            return Verdict(None, "no member could improve the soft margin")
        program.add(agreement)
        if not program.solve():
            raise EndOfRun("the linear program could not be solved")
        *earlier, new = program.coefficients
        notes = {"error": (1 - edge) / 2, "soft_margin": program.objective}
        return Verdict([new], revised=earlier, notes=notes)

    def _program(self, run: Run) -> SoftMargin:
        nu = USUAL_NU if self.nu == "auto" else self.nu
        if run.n_runs > 1:  # Else a rare class could fall short as a whole.
            nu *= min(1.0, 2 * run.class_shares()[1]) or 1
        program = SoftMargin(run.gather(lambda rows: rows.counts), nu)
        for member in run.members:
            program.add(_agreement(run, member))
        if run.members:
            program.solve()
        return program


def _agreement(run: Run, member: Candidate) -> Array:
    return run.gather(lambda rows: rows.target * member.step(rows))
