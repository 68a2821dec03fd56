"""The parts of their docstrings that the ensemble estimators share."""

CLASS_WEIGHT = """class_weight : dict or "balanced", optional
        A weight for each label. "balanced" gives every class the same total weight."""

CHECKPOINT = """checkpoint : str or Path, optional
        A folder in which `fit` saves its work as it goes. After a kill, the same call goes on from
        there, and gives the same model."""

RUNNING = """n_jobs : int, optional
        The number of threads. By default, all the cores that this process may use.
    random_state : int, RandomState or Generator, optional
        The seed. The same seed gives the same model for any `n_jobs`.
    verbose : bool, default=False
        Whether to show a progress bar."""

ATTRIBUTES = """estimators_ : list
        The fitted members.
    estimator_weights_ : ndarray
        The weight of each member. It has a column for each class if the weights depend on it.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The weighted mean of the members' importances. They sum to 1.
    shrinkage_ : float
        How far the predictions are pulled towards a constant, from 0 to 1. It is 0 unless held-out
        rows showed that they are mostly noise.
    validation_split_ : str
        Which rows were held out, in a few words. It is absent if none were.
    background_, column_summary_, class_shares_, fingerprint_, held_out_summary_, horizon_ : object
        What `explain`, `drift`, intervals, sets and thresholds use. They hold no row, and their
        contents are not public.
    choices_ : dict
        The seed and the time order that the fit used; see `resolved_config`.
    target_names_ : tuple of str
        The names of the columns of y, if it had several targets or labels.
    task_ : str
        The task that it was fitted for.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any.
    schema_ : Schema
        The kind of each column, and the categories of those that have some.
    model_ : object
        The fitted model that makes the predictions. Its contents are not public."""

COMBINER_ATTRIBUTES = """combiner_ : Combiner or None
        The fitted combiner. It is None where boosting sums its members.
    oof_ : Predictions
        The members' outputs on rows that they were not trained on, if the fit has any. It is not
        saved with the model."""

NAMED_MEMBERS = """member_names_ : list of str
        The members' names.
    named_estimators_ : dict
        The fitted members by name.
    member_columns_ : list
        For each member, the positions of the columns that it sees, or None for all."""

CLASSES = """classes_ : ndarray of shape (n_classes,)
        The sorted labels."""

REJECT_LABEL = """threshold_ : float or ndarray
        After `with_threshold`, the least probability for the positive class, or for each label.
    positive_class_ : object
        After `with_threshold` on two classes, the class that it detects.
    reject_label_ : object
        What `predict` gives for a row that the combiner rejects. It is never one of the classes."""
