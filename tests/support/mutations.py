"""Seeded damage to a model file. As a script, it loads many damaged copies and counts outcomes.

python -m support.mutations MODEL COUNT [FIRST_SEED]
"""

import copy
import io
import json
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from ensemble_core import load
from ensemble_core.kit import InputError
from ensemble_core.trees.predicting import tree_sum
from support.model_files import mixed_table, unzipped, zipped

ODD_VALUES = [None, True, -1, 0, 1, 2, 7, 2**31, 10**12, -(10**12), 0.5, 1e308, "", "x", [], {}]
ODD_ELEMENTS = [-1, 0, 1, 2, 3, 255, 65_536, 2**31 - 1, -(2**31), 1e300, np.nan, np.inf]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def damage_bytes(content, rng):
    at, length = rng.integers(len(content)), pick(rng, [1, 1, 2, 4, 64])
    head, tail, noise = content[:at], content[at + length :], rng.bytes(length)
    return pick(rng, [head + noise + tail] * 3 + [head + noise + content[at:], head + tail, head])


def places(node):
    """Yield every (container, key) of a JSON document."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def damage_document(content, rng):
    document = json.loads(content)
    everywhere = list(places(document))
    node, key = pick(rng, everywhere)
    match rng.integers(5):
        case 0:
            del node[key]
        case 1:
            other, other_key = pick(rng, everywhere)
            node[key] = copy.deepcopy(other[other_key])
        case 2 | 3 if type(node[key]) is int:
            node[key] += pick(rng, [-7, -2, -1, 1, 2, 7])
        case _:
            node[key] = pick(rng, ODD_VALUES)
    return json.dumps(document).encode()


def damage_array(content, rng):
    array = np.load(io.BytesIO(content))
    if array.size and array.dtype.kind in "biuf" and rng.random() < 0.8:
        array[rng.integers(len(array))] = np.array(pick(rng, ODD_ELEMENTS)).astype(array.dtype)
    elif rng.random() < 0.5 and array.dtype.kind in "biuf":
        array = array.astype(pick(rng, ["?", "i1", "u2", "i8", "f4", "f8", ">i4", "U3"]))
    else:
        return damage_bytes(content[:128], rng) + content[128:]
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def mutant(content, entries, seed):
    """Return a damaged file, and whether it is forged: its checksum fits the damage."""
    rng = np.random.default_rng(seed)
    if seed % 8 < 2:
        return damage_bytes(content, rng), False
    entries = dict(entries)
    if seed % 8 > 4:  # Without probes, nothing but the checks on indices guards the kernels.
        document = json.loads(entries["model.json"])
        entries["model.json"] = json.dumps(document | {"probes": []}).encode()
    if rng.random() < 0.5:
        entries["model.json"] = damage_document(entries["model.json"], rng)
    else:
        name = pick(rng, [name for name in entries if name.endswith(".npy")])
        entries[name] = damage_array(entries[name], rng)
    return zipped(entries, seal=seed % 8 > 2), seed % 8 > 2


def outcome(path, is_forged, X, expected):
    try:
        model = load(path, allow_foreign=not is_forged)
    except InputError as error:
        return "out of memory" if "MemoryError" in str(error) else "refused"
    if not is_forged:
        return "same" if np.array_equal(model.predict_proba(X), expected) else "wrong"
    try:
        model.predict_proba(X)
    except MemoryError:
        return "out of memory"
    except Exception:
        return "forged, and raises"
    return "forged, and answers"


def main(source, count, first=0):
    warnings.simplefilter("ignore")
    source, X = Path(source), mixed_table(seed=1)[0]
    content, entries = source.read_bytes(), unzipped(source)
    expected, outcomes = load(source).predict_proba(X), Counter()
    for seed in range(int(first), int(first) + int(count)):
        print(seed, file=sys.stderr, flush=True)  # After a crash, the last one is the culprit.
        tree_sum.MIN_VECTORISED_WORK = 0 if seed // 8 % 2 else np.inf  # Both ways to score trees.
        damaged, is_forged = mutant(content, entries, seed)
        (path := source.with_suffix(".damaged")).write_bytes(damaged)
        outcomes[result := outcome(path, is_forged, X, expected)] += 1
        if result in ("wrong", "out of memory"):
            print(result, file=sys.stderr)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
