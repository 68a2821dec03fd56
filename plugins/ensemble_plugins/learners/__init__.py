"""The built-in learners."""

from ensemble_core.kit import ByTask, Parts, hookimpl
from ensemble_plugins.learners import migrations as migrations
from ensemble_plugins.learners.centres import NearestCentres
from ensemble_plugins.learners.contrasts import ContrastsClassifier, ContrastsRegressor
from ensemble_plugins.learners.gaussian_process import ProcessClassifier, ProcessRegressor
from ensemble_plugins.learners.knn import NeighboursClassifier, NeighboursRegressor
from ensemble_plugins.learners.libraries import installed_libraries
from ensemble_plugins.learners.linear import LinearClassifier, LinearRegressor
from ensemble_plugins.learners.mlp import PerceptronClassifier, PerceptronRegressor
from ensemble_plugins.learners.naive_bayes import NaiveBayes
from ensemble_plugins.learners.random_features import (
    RandomFeaturesClassifier,
    RandomFeaturesRegressor,
)
from ensemble_plugins.learners.svm import SupportVectorClassifier, SupportVectorRegressor
from ensemble_plugins.learners.target_encoded import TargetEncodedClassifier, TargetEncodedRegressor
from ensemble_plugins.learners.tree import TreeClassifier, TreeRegressor, stump


@hookimpl
def ensemble_learners() -> Parts:
    return {
        "tree": ByTask(TreeClassifier, TreeRegressor),
        "stump": stump,
        "linear": ByTask(LinearClassifier, LinearRegressor),
        "naive_bayes": NaiveBayes,
        "knn": ByTask(NeighboursClassifier, NeighboursRegressor),
        "svm": ByTask(SupportVectorClassifier, SupportVectorRegressor),
        "gaussian_process": ByTask(ProcessClassifier, ProcessRegressor),
        "random_features": ByTask(RandomFeaturesClassifier, RandomFeaturesRegressor),
        "nearest_centres": NearestCentres,
        "contrasts": ByTask(ContrastsClassifier, ContrastsRegressor),
        "target_encoded": ByTask(TargetEncodedClassifier, TargetEncodedRegressor),
        "mlp": ByTask(PerceptronClassifier, PerceptronRegressor),
        **installed_libraries(),
    }
