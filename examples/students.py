"""Six models get all eight students right, and disagree about a ninth, M.

python examples/students.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from scipy.special import expit

import foldwise as fw
from foldwise.report import write_comparison

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

students = np.array([[1, 3], [2, 1], [2, 3], [3, 2], [3, 4], [4, 3], [3, 5], [6, 3]], float)
results = np.array(["fail"] * 4 + ["pass"] * 4)

machine = fw.SVC(kernel="linear", tol=1e-9).fit(students, results)
classifiers = {
    "logistic regression": fw.LogisticRegression(),
    "Naive Bayes": fw.GaussianNB(),
    "decision tree": fw.DecisionTreeClassifier(),
    "nearest neighbour": fw.KNeighborsClassifier(1, ties="all"),
    "AdaBoost": fw.AdaBoostClassifier(n_estimators=3),
}
models = {name: classifier.fit(students, results).predict_proba for name, classifier in classifiers.items()}
# A support vector machine has no probabilities, so its margins are squashed to lie between 0 and 1.
models["linear SVM"] = lambda rows: expit(np.outer(machine.decision_function(rows), [-1, 1]))

write_comparison(
    folder / "students.html",
    models,
    training=(students, results),
    columns=["practice hours", "assignments"],
    queries={"M": (2.5, 3.5), "Q": (2, 5), "R": (5, 2)},
    title="Eight students",
    introduction="Every model here gets all eight students right, so the data cannot choose among them. "
    "They still disagree about new students, such as M.",
)
print(f"Wrote {folder / 'students.html'}")
