"""What the user says about a table file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ColumnRoles:
    """What the columns of a training table are for. Each is a name, or a position from 1 or -1."""

    target: str
    task: str | None = None
    id: str | None = None
    weight: str | None = None
    group: str | None = None
    drop: list[str] | None = None
    categorical: list[str] | None = None
    skip_unlabelled: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """What a table file may not show by itself."""

    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
