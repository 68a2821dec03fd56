"""`ensemble demo`."""

from ensemble_core.cli.console import print_table, say
from ensemble_core.runtime.progress import show_progress

COMMITTEE = {
    "use": "committee",
    "combiner": "stacking",
    "members": {
        "boosted trees": "boosting",
        "forest": "random_forest",
        "linear": "linear",
        "neighbours": "knn",
    },
}


def demo() -> None:
    """Fit a mixed ensemble to a sample table; compare members and combiners."""
    from sklearn.datasets import load_breast_cancer

    from ensemble_core.cli.models import assemble, tidy

    tumours = load_breast_cancer(as_frame=True)
    X, y = tumours.data, tumours.target_names[tumours.target]
    say(f"Breast Cancer Wisconsin, from scikit-learn: {len(X)} tumours, {X.shape[1]} features.")
    say("Fitting boosted trees, a forest, a linear model and nearest neighbours on five folds.")
    with show_progress(True):
        model = assemble(COMMITTEE, "classification", seed=0).fit(X, y)
        members, combiners = model.held_out_scores(), model.compare_combiners()
    print_table("The members and their stack, out of fold, best first", tidy(members))
    print_table("Other combiners of the same members, without retraining", tidy(combiners))
    say("Next, your own table: ensemble fit DATA --target COL --out MODEL")
