"""Records scikit-learn's and SciPy's metrics for seeded labels, as test/expected/metrics.json.

Run it from the repository's root, with scikit-learn installed: python test/oracle/metrics.py
"""
import json
import math

import numpy
import scipy.stats
import sklearn
from sklearn import metrics

random = numpy.random.default_rng(1)


def case(labels, rows, skill, gold_labels=None, answer_labels=None):
    """Labels past `gold_labels` are never gold, and those past `answer_labels` are never an answer."""
    gold = random.integers(gold_labels or labels, size=rows)
    answers = numpy.where(random.random(rows) < skill, gold, random.integers(labels, size=rows))
    answers %= answer_labels or labels
    every = range(labels)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        gold, answers, labels=every, zero_division=numpy.nan
    )
    right = int((gold == answers).sum())
    defined = lambda values: [None if math.isnan(value) else value for value in values]
    return {
        "gold": "".join(map(str, gold)),
        "answers": "".join(map(str, answers)),
        "accuracy": metrics.accuracy_score(gold, answers),
        "interval": list(scipy.stats.binomtest(right, rows).proportion_ci(method="wilson")),
        "precision": defined(precision),
        "recall": defined(recall),
        "support": support.tolist(),
        "matrix": metrics.confusion_matrix(gold, answers, labels=every).tolist(),
    }


cases = [case(2, 1, 1), case(2, 30, 1), case(3, 50, 0), case(8, 104, 0.8), case(6, 90, 0.6, 4), case(6, 90, 0.6, 6, 1)]
counts = [(59, 59, 0.95), (103, 104, 0.95), (80, 100, 0.9), (9560, 10_000, 0.95), (950_400, 1_000_000, 0.95)]
tails = [[*count, scipy.stats.binom.sf(count[0] - 1, *count[1:])] for count in counts]
with open("test/expected/metrics.json", "w") as file:
    json.dump({"scikit-learn": sklearn.__version__, "cases": cases, "tails": tails}, file)
