"""A grid search that shares work between its candidates.

- `search` is the estimator, and states a `job`; `evaluation` fits and scores its candidates on the folds.
- `candidates` splits each setting of the grid into steps, and finds those that are alike.
- `stages` takes a fold's rows through each distinct prefix of transformers.
- `scoring` knows the scorers that need none of scikit-learn's checks.

What one of our estimators can share is in its own `_shareable` and `_runs`.
"""

from foldwise.estimators.grid.search import GridSearchCV

__all__ = ["GridSearchCV"]
