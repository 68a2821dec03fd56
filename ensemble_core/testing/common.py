"""Rules for every kind of part. Each docstring tells an author how to mend the mistake."""

import tempfile
from pathlib import Path

from ensemble_core.parts.tables import parameters_of
from ensemble_core.runtime.errors import InputError
from ensemble_core.storage.model_file import load
from ensemble_core.testing.subject import (
    N_ROWS,
    Mistake,
    Subject,
    require,
    require_close,
    require_predictions,
)


def keeps_its_parameters(subject: Subject) -> None:
    """`__init__` must store each parameter under its own name, unchanged, and do nothing else.

    Give each a default that fits its annotation, or a value in the class attribute `example`.
    """
    try:
        part = subject.part()
        given = part.get_params(deep=False)
        twin = type(part)(**given)
    except (InputError, AttributeError) as error:
        raise Mistake(f"It cannot be built: {str(error).rstrip('.')}.") from error
    for name in parameters_of(type(part))[0].keys() & given.keys():
        require(getattr(twin, name) is given[name], f"The constructor changes {name!r}.")


def beats_a_constant(subject: Subject) -> None:
    """Check the signs and shapes of what it returns, and that classes are positions, not labels."""
    X, y = subject.rows()
    for number, host in enumerate(subject.hosts()):
        model, name = subject.fit(host) if number else subject.model, host["use"]
        require_predictions(subject.outputs(model), N_ROWS, subject.n_classes, f"{name}'s output")
        score, least = model.score(X, y), (1 / subject.n_classes if subject.n_classes else 0) + 0.1
        require(score > least, f"In {name} it scores {score:.2f} on easy training rows.")


def follows_its_seed(subject: Subject) -> None:
    """Draw only from the randomness that the part is given, never from `np.random` itself.

    That is a learner's `random_state` parameter, a sampler's `rng`, `run.seed` or `roster.seed`.
    """
    first, again = subject.model, subject.fit(subject.hosts()[0])
    require_close(subject.outputs(again), subject.outputs(first), "Two fits with one seed differ")


def predicts_each_row_alone(subject: Subject) -> None:
    """Rows arrive in blocks of any size, so take no statistic across them when predicting."""
    X = subject.rows()[0]
    together = subject.outputs(subject.model)
    for rows in (slice(0, 1), slice(3, 10)):
        alone = subject.outputs(subject.model, X[rows])
        require_close(alone, together[rows], "A row's output depends on the other rows", 1e-5)


def survives_saving(subject: Subject) -> None:
    """Keep what is learned as numbers and arrays in attributes that end in an underscore.

    For anything else, override `get_state` and `set_state`.
    """
    model = subject.model
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(path := Path(folder, "model.ensemble"))
            restored = load(path)
        except InputError as error:
            raise Mistake(str(error).replace(f" to {path}", "")) from error
    require_close(subject.outputs(restored), subject.outputs(model), "The loaded model differs")


RULES = [
    keeps_its_parameters,
    beats_a_constant,
    follows_its_seed,
    predicts_each_row_alone,
    survives_saving,
]
