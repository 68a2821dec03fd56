"""Telling free text from other columns, the learner `text`, and what `auto` makes of text."""

import re
import zipfile
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ensemble_core import build, load
from ensemble_core.kit import Dataset, InputError, Schema, ValidationPlan
from ensemble_plugins.learners import text_scores
from ensemble_plugins.learners.ngrams import N_BUCKETS, count_ngrams

FILLERS = [a + b for a in ("par", "box", "van", "lid", "tag") for b in ("cel", "ing", "ed", "ful")]


def reviews(n_rows, seed=0):
    """Return sentences of random words, one of which gives the class away."""
    rng = np.random.default_rng(seed)
    y = rng.choice(["good", "poor"], n_rows)
    telling = {"good": ["splendid", "lovely"], "poor": ["dreadful", "broken"]}
    words = [[*rng.choice(FILLERS, 6), rng.choice(telling[label])] for label in y]
    return [" ".join(rng.permutation(row)) for row in words], y


@given(st.lists(st.text("abC1 !\n好", max_size=25), min_size=1, max_size=4))
def test_the_counts_are_those_of_plain_python(texts):
    for text, row in zip(texts, count_ngrams(texts).toarray(), strict=True):
        words = re.findall(r"[abc1]+|\S", text.lower())
        of_words = Counter([*words, *zip(["<start>", *words], words, strict=False)])
        padded = [f" {word} " for word in text.lower().split()]
        grams = Counter(
            w[i : i + n] for w in padded for n in range(2, 6) for i in range(len(w) - n + 1)
        )
        for half, expected in zip(np.split(row, 2), (of_words, grams), strict=True):
            assert half.sum() == expected.total()
            assert len(expected) - 1 <= np.count_nonzero(half) <= len(expected)


def test_case_and_unicode_forms_do_not_matter_and_nor_do_other_rows():
    counts = count_ngrams(["Café STRASSE", "x" * 300_000, "cafe\N{COMBINING ACUTE ACCENT} straße"])
    assert counts.shape == (3, N_BUCKETS) and (counts[[0]] != counts[[2]]).nnz == 0


def test_the_solver_reaches_ridge_regression(monkeypatch):
    monkeypatch.setattr(text_scores, "N_PASSES", 300)
    rng = np.random.default_rng(0)
    X, y, weight = rng.random((30, 4), np.float32), rng.normal(size=(30, 2)), 0.5 + rng.random(30)
    problem = text_scores.LinearTargets(y, False, weight, np.zeros(30))
    found = text_scores._Solver(sparse.csr_array(X), problem, np.arange(5), rng).solve(0.7)
    rest, weight = X[5:], weight[5:]
    penalty = 0.7 * np.average((rest**2).sum(axis=1), weights=weight) * np.eye(4)
    expected = np.linalg.solve((rest.T * weight) @ rest + penalty, (rest.T * weight) @ y[5:])
    np.testing.assert_allclose(found, X[:5] @ expected, atol=1e-4)


@pytest.mark.parametrize(
    ("cell", "is_text"),
    [
        (lambda k: f"the parcel {FILLERS[k % 20]} came {FILLERS[k // 20]}", True),
        (lambda k: f"这个包裹来得很晚{chr(0x4E00 + k)}", True),
        (lambda k: f"the parcel came {FILLERS[k % 20]}", False),
        (lambda k: f"AB-{k:05}-xy", False),
        (lambda k: f"user{k}@example.org", False),
        (lambda k: f"{FILLERS[k % 20]}, Mr. {FILLERS[k // 20]} Owen".title(), False),
    ],
)
def test_text_is_told_from_categories_keys_and_names(cell, is_text):
    schema = Schema.infer(pd.DataFrame({"size": range(300), "cell": map(cell, range(300))}))
    assert schema.texts == ((1,) if is_text else ())


def test_rows_of_the_same_text_are_copies_and_others_are_not():
    texts, y = reviews(100)
    data = Dataset.check(pd.DataFrame({"review": texts * 2}), [*y, *y], "classification")
    np.testing.assert_array_equal(ValidationPlan(data).copies, np.tile(range(100), 2))


def test_text_that_says_nothing_does_not_leak_the_target():
    X = pd.DataFrame({"review": reviews(300)[0] * 2})
    y = np.tile(np.random.default_rng(0).normal(size=300), 2)
    model = build({"use": "text", "random_state": 0}, "regression").fit(X, y)
    assert model.predict(pd.DataFrame({"review": reviews(300, seed=1)[0]})).std() < 0.2


def test_text_works_beside_other_columns_with_gaps():
    texts, label = reviews(400)
    X = pd.DataFrame({"size": np.random.default_rng(0).random(400), "review": texts})
    y = 3.0 * (label == "good") + X["size"]
    X.loc[:5, "review"] = None
    model = build({"use": "text", "random_state": 0}, "regression").fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.95
    assert model.predict(X[-1:]) == pytest.approx(model.predict(X)[-1])


@pytest.mark.parametrize("as_documents", [False, True])
def test_auto_reads_text_and_its_file_holds_none(as_documents, tmp_path):
    (texts, y), (new, y_new) = reviews(120), reviews(50, seed=1)
    texts[:3] = ["my secret is quite safe with you"] * 3
    X, X_new = (t if as_documents else pd.DataFrame({"review": t}) for t in (texts, new))
    model = build({"use": "auto", "cv": 2, "random_state": 0}).fit(X, y)
    model.save(tmp_path / "model")
    restored = load(tmp_path / "model")
    assert restored.score(X_new, y_new) > 0.95
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
    hashes = [m.buckets for m in build("text").fit(X, y).models_[0]]
    assert not np.isin(count_ngrams(["secret"]).indices, hashes[0]).any()
    explanation = restored.explain(X_new[:4])
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, restored.predict_proba(X_new[:4])[:, 1], atol=1e-6)
    pytest.importorskip("onnx")
    with pytest.raises(InputError, match="documents" if as_documents else "'review'"):
        model.to_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize("filler", ["no comment", None])
@pytest.mark.parametrize("n_answers", [15, 50])
def test_rare_answers_among_a_placeholder_are_not_kept(n_answers, filler):
    rest = [filler] * (400 - n_answers)
    schema = Schema.infer(pd.DataFrame({"note": reviews(n_answers)[0] + rest}))
    assert set(schema.levels[0]) <= {filler}
    assert schema.texts == ((0,) if n_answers == 50 else ())


@pytest.mark.parametrize("filler", ["unknown", None])
def test_keys_in_a_mostly_unfilled_column_are_not_kept(filler):
    addresses = [f"person{k}@example.org" for k in range(40)]
    schema = Schema.infer(pd.DataFrame({"email": addresses + [filler] * 360}))
    assert set(schema.levels[0]) <= {filler}
