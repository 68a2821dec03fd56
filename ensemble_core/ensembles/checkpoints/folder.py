"""Opening the folder that `checkpoint` names, and refusing one that another fit has filled."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from ensemble_core.ensembles.checkpoints.digest import Digest, digest, settings_of
from ensemble_core.ensembles.checkpoints.journal import (
    CheckpointLocation,
    Journal,
    Position,
    current_position,
    saving_to,
)
from ensemble_core.runtime.errors import InputError, listed
from ensemble_core.storage.archive import FORMAT
from ensemble_core.storage.replacing import replacing

CheckpointFolder = Annotated[str, Field(min_length=1)] | Path | None
MANIFEST = "checkpoint.json"
MAX_MANIFEST_BYTES = 2**16


class Manifest(BaseModel):
    """Which fit a folder belongs to. The data and each setting are given by their digests."""

    release: str
    data: str
    settings: dict[str, str]
    seed: Annotated[int, Field(ge=0)]

    @property
    def name(self) -> str:
        """The folder of the results. It follows from the fit, so no other fit can read them."""
        return f"results-{digest(self.model_dump())}"

    def difference(self, other: "Manifest") -> str | None:
        """Say how the fit of another manifest differs, if it does. The seed may."""
        if self.release != other.release:
            return f"with release {other.release:.20} of {FORMAT}"
        if self.data != other.data:
            return "on other data"
        names = sorted(self.settings.keys() | other.settings.keys())
        changed = [name for name in names if self.settings.get(name) != other.settings.get(name)]
        return f"with other settings ({listed(changed)})" if changed else None


class Fit(NamedTuple):
    """An ensemble that is about to be trained.

    Attributes
    ----------
    estimator
        The ensemble.
    seed
        Its `random_state`, or the number that was drawn in place of that.
    data
        All that it learns from.
    known
        Objects of the data that its members hold, such as the schema.
    """

    estimator: Any
    seed: int
    data: Any
    known: Sequence[Any]

    def describe(self) -> tuple[Manifest, list[Any]]:
        """Return its manifest, and all objects that its files need only refer to."""
        given = settings_of(self.estimator) | {"estimator": type(self.estimator)}
        if not isinstance(given["random_state"], Integral):
            given["random_state"] = None
        digests = {name: Digest().add(value) for name, value in given.items()}
        manifest = Manifest(
            release=version(FORMAT),
            data=digest(self.data),
            settings={name: found.text for name, found in digests.items()},
            seed=self.seed,
        )
        code = [item for found in digests.values() for item in found.code]
        return manifest, [*self.known, *code]


@contextmanager
def checkpointed(fit: Fit, folder: CheckpointFolder, is_copy: bool) -> Iterator[int]:
    """Save the work of the block, and yield the seed: that of an earlier fit if there was one.

    Inside another ensemble's checkpoint, the work goes there. Copies of an estimator share its
    `folder`, so each takes a folder inside it.
    """
    if (outer := current_position()) is not None:
        seed, journal = fit.seed, outer.journal.for_member(outer.key, _namer(fit))
    elif folder is not None:
        seed, journal = _open(fit, Path(folder), is_copy)
    else:
        yield fit.seed
        return
    with saving_to(Position(journal)):
        try:
            yield seed
        except BaseException:  # Such as Ctrl-C.
            journal.flush()
            raise
    if outer is None:  # A member is about to be saved as a whole.
        journal.flush()


def _namer(fit: Fit) -> Callable[[], tuple[str, Sequence[Any]]]:
    def name() -> tuple[str, Sequence[Any]]:
        manifest, known = fit.describe()
        return manifest.name, known

    return name


def _open(fit: Fit, folder: Path, is_copy: bool) -> tuple[int, Journal]:
    manifest, known = fit.describe()
    try:
        earlier = _manifest_with_results(folder)
        if earlier is None and is_copy:
            folder /= f"fit-{digest(manifest.model_dump(exclude={'seed'}))}"
            earlier = _manifest_with_results(folder)
        if earlier is None:
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / MANIFEST) as file:
                file.write(json.dumps(manifest.model_dump(), indent=1).encode())
    except OSError as error:
        raise InputError(
            f"Cannot keep a checkpoint in the folder {folder}: {error.strerror}."
        ) from None
    if earlier is not None and (difference := manifest.difference(earlier)):
        raise InputError(
            f"The checkpoint in {folder} is of a fit {difference}. Repeat that fit to go on with "
            "it. For this one, name another folder or delete that one."
        )
    manifest = earlier or manifest
    place = CheckpointLocation(folder.absolute() / manifest.name, known)
    return manifest.seed, Journal(lambda: place, may_exist=True)


def _manifest_with_results(folder: Path) -> Manifest | None:
    """Return a folder's manifest. A fit that saved nothing has no claim to the folder."""
    if not (path := folder / MANIFEST).exists():
        return None
    with path.open("rb") as file:
        content = file.read(MAX_MANIFEST_BYTES)
    try:
        manifest = Manifest.model_validate_json(content)
    except ValidationError:
        raise InputError(
            f"{path} is damaged, or belongs to another program. Name another folder for the "
            "checkpoint, or delete that one."
        ) from None
    return manifest if (folder / manifest.name).exists() else None
