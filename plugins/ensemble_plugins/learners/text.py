"""Scores from the words and characters of free text, for any learner."""

import numpy as np
import pandas as pd

from ensemble_core.kit import (
    Array,
    Classifier,
    Dataset,
    GraphTable,
    InputError,
    LearnerSpec,
    Regressor,
    Schema,
    Seed,
    Table,
    ValidationPlan,
)
from ensemble_plugins.learners.base import mean_and_scale, relative_weights
from ensemble_plugins.learners.derived_columns import (
    DERIVED_COLUMNS_ATTRIBUTES,
    DerivedColumnsLearner,
)
from ensemble_plugins.learners.matrices import Matrix
from ensemble_plugins.learners.ngrams import N_BUCKETS, count_ngrams
from ensemble_plugins.learners.text_scores import LinearTargets, NgramModel

BLOCK_ROWS = 20_000  # Texts are predicted so many at a time.


class _Text(DerivedColumnsLearner):
    __doc__: str | None = f"""A learner that sees each column of free text as scores and a length.

    The scores come from two linear models of TF-IDF weights: one of words and pairs of words, and
    one of character n-grams. Each chooses its own penalty. In training, a row's scores come from
    models that did not learn from it, its group or its copies, so its target cannot leak into its
    features. The fitted model holds no text, only hashes of n-grams of five texts or more.

    Parameters
    ----------
    learner : learner spec, default="linear"
        The learner that is fitted to the scores and the other columns.
    columns : list of str or int, optional
        The columns of text. By default they are those that hold sentences, not categories or keys.
    random_state : int, RandomState, Generator or None, default=None
        The seed for the folds, and for the inner learner unless that has one already.

    Attributes
    ----------
    models_ : dict of int to list
        For each column of text, the model of its words and that of its characters.
    {DERIVED_COLUMNS_ATTRIBUTES}

    References
    ----------
    Wang and Manning (2012), "Baselines and bigrams: simple, good sentiment and topic
    classification".

    Examples
    --------
    >>> from ensemble_core import build
    >>> words = ["good", "poor"] * 20
    >>> X = [f"parcel {{number}} was rather {{word}}" for number, word in enumerate(words)]
    >>> model = build("text").fit(X, words)
    >>> model.predict(["Really poor, I must say", "It was so good, thanks!"]).tolist()
    ['poor', 'good']
    """

    multioutput = reads_documents = True

    def __init__(
        self,
        learner: LearnerSpec = "linear",
        columns: list[str] | list[int] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.learner = learner
        self.columns = columns
        self.random_state = random_state

    def applies_to(self, schema: Schema) -> bool:
        return bool(schema.texts or self.columns)

    def learn_columns(self, data: Dataset, is_free: Array, rng: np.random.Generator) -> Array:
        table, schema = data.table, data.table.schema
        texts = schema.texts if self.columns is None else schema.positions(self.columns, "columns")
        self.models_: dict[int, list[NgramModel]] = {}
        blocks, origins = [np.empty((data.n_rows, 0))], []
        problem = _problem(data, rng) if len(texts) else None
        for column in map(int, texts):
            assert problem is not None
            counts, frequencies = table.prepared((_Text, column), lambda: _count(table, column))  # noqa: B023
            is_word = np.arange(N_BUCKETS) < N_BUCKETS // 2
            fits = [
                NgramModel.fit(counts, frequencies * m, problem, rng) for m in (is_word, ~is_word)
            ]
            self.models_[column] = [model for model, _ in fits]
            blocks.append(np.column_stack([*(scores for _, scores in fits), _sizes(counts)]))
            origins += [column] * blocks[-1].shape[1]
        self.origins_ = np.array(origins, np.intp).reshape(-1, 1)
        self.kept_ = np.setdiff1d(np.arange(schema.n_columns), texts)
        return np.hstack(blocks)

    def derive_from(self, table: Table) -> Array:
        blocks = [np.empty((table.n_rows, 0))]
        for column, models in self.models_.items():
            # Explanations repeat each text many times.
            rows, texts = pd.factorize(np.array(table.text(column), object))
            found = []
            for start in range(0, len(texts), BLOCK_ROWS):
                counts = count_ngrams(texts[start : start + BLOCK_ROWS])
                found.append(np.column_stack([*(m.scores(counts) for m in models), _sizes(counts)]))
            blocks.append(np.vstack(found)[rows])
        return np.hstack(blocks)

    def derive(self, matrix: Array) -> Array:
        return matrix[:, :0]

    def export_prepared(self, table: GraphTable) -> Array:
        for column in self.models_:
            name = table.schema.column_names[column] if table.schema.column_names else column
            raise InputError(
                f"Standard operators cannot prepare the free text in the column {name!r}. To "
                "export the model, fit it without that column."
            )
        return super().export_prepared(table)


class TextClassifier(Classifier, _Text):
    __doc__ = _Text.__doc__


class TextRegressor(Regressor, _Text):
    __doc__ = _Text.__doc__


def _count(table: Table, column: int) -> tuple[Matrix, Array]:
    """Return the counts of a column's n-grams, and the number of distinct texts that have each."""
    rows, texts = pd.factorize(np.array(table.text(column), object))
    counts = count_ngrams(texts)
    frequencies = np.bincount(counts.indices, minlength=N_BUCKETS).astype(np.int32)
    return counts if len(texts) == len(rows) else counts[rows], frequencies


def _sizes(counts: Matrix) -> Array:
    return np.asarray(np.log1p(counts.sum(axis=1), dtype=np.float64))


def _problem(data: Dataset, rng: np.random.Generator) -> LinearTargets:
    y, weight = data.y.reshape(data.n_rows, -1), relative_weights(data)
    if data.classes is not None:
        y = y == np.arange(data.n_classes == 2, data.n_classes)
    if are_signs := data.task != "regression":
        targets = 2.0 * y - 1
    else:
        means, scales = np.transpose([mean_and_scale(column, weight) for column in y.T])
        targets = (y - means) / scales
    return LinearTargets(targets, are_signs, weight, ValidationPlan(data).fold_of_rows(rng))
