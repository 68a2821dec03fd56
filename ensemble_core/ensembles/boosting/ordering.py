"""Boosting whose prediction puts rows in order: by relevance to a query, or by risk."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ensemble_core.contracts.learner import predict_table
from ensemble_core.data.dask_input import accepts_dask
from ensemble_core.data.dataset import Dataset
from ensemble_core.data.targets import check_numbers, in_days
from ensemble_core.ensembles import docstrings
from ensemble_core.ensembles.boosting.estimators import ATTRIBUTES, PARAMETERS, Boosting
from ensemble_core.runtime.arrays import Array
from ensemble_core.validation.metrics import metric_for


class _BoostedOrder(Boosting):
    """A model whose prediction is a score that only puts rows in order."""

    @accepts_dask(lambda model: np.empty(0))
    def predict(self, X: Any) -> Array:
        """Return a score for each row, shape (n_rows,). A higher one comes first."""
        return self._outputs_for(X)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield the predictions after each round."""
        table = self.conform(X)
        return self.model_.staged_predict(table)

    def _score(self, data: Dataset) -> float:
        predicted = predict_table(self, data.table)
        return metric_for(None, data).score(data.y, predicted, data.weight, data.groups)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class BoostingRanker(_BoostedOrder):
    __doc__ = f"""Boosting for ranking: it learns to put the most relevant rows of each query first.

    Call `fit(X, y, groups=query)`, with the relevance as y. The rows may be in any order. The
    default loss is "lambdarank".

    Parameters
    ----------
    {PARAMETERS}
    {docstrings.CHECKPOINT}
    {docstrings.RUNNING}

    Attributes
    ----------
    {ATTRIBUTES}
    {docstrings.COMBINER_ATTRIBUTES}
    {docstrings.ATTRIBUTES}

    References
    ----------
    Burges (2010), "From RankNet to LambdaRank to LambdaMART: an overview".

    Examples
    --------
    >>> import numpy as np
    >>> from ensemble_core import BoostingRanker
    >>> X = np.random.default_rng(0).random((300, 2))
    >>> y, query = (3 * X[:, 0]).astype(int), np.arange(300) % 30
    >>> model = BoostingRanker(n_estimators=20, random_state=0).fit(X, y, groups=query)
    >>> model.predict([[0.1, 0.5], [0.9, 0.5], [0.5, 0.5]]).argsort().tolist()
    [0, 2, 1]
    """

    tasks = ("ranking",)
    # With scikit-learn's metadata routing, both get the queries without being asked to.
    __metadata_request__fit = __metadata_request__score = {"groups": True}

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """Return the mean NDCG@10 over the queries, which `groups` gives."""
        return self._score(Dataset.for_model(self, X, y, sample_weight, groups))


class BoostingSurvival(_BoostedOrder):
    __doc__ = f"""Boosting for the time to an event, which for some rows has not happened yet.

    y has two columns: the duration, then 1 if it ended in the event and 0 if the row was censored.
    It may also be scikit-survival's structured array. `predict` gives the risk: the higher it is,
    the sooner the event. The default loss is "cox".

    Parameters
    ----------
    {PARAMETERS}
    {docstrings.CHECKPOINT}
    {docstrings.RUNNING}

    Attributes
    ----------
    {ATTRIBUTES}
    {docstrings.COMBINER_ATTRIBUTES}
    {docstrings.ATTRIBUTES}

    References
    ----------
    Ridgeway (1999), "The state of boosting".

    Examples
    --------
    >>> from ensemble_core import BoostingSurvival
    >>> X, y = [[0], [1]] * 30, [[9, 0], [2, 1], [8, 1], [3, 1]] * 15
    >>> model = BoostingSurvival(n_estimators=50, random_state=0).fit(X, y)
    >>> model.predict_survival([[0], [1]], times=[1, 5]).round().tolist()
    [[1.0, 1.0], [1.0, 0.0]]
    """

    tasks = ("survival",)

    def predict_survival(self, X: Any, times: Any) -> Array:
        """Return each row's chance of having had no event by each of some times.

        Parameters
        ----------
        X : table
            The rows.
        times : float or sequence of float
            In the units of the durations.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
        """
        times = check_numbers(in_days(times), "times", "from 0 up", lambda values: values >= 0)
        loss, scores = self._loss_and_scores(X)
        return loss.survival(scores, times)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return Harrell's concordance: how often the riskier of two rows has its event first."""
        return self._score(Dataset.for_model(self, X, y, sample_weight))
