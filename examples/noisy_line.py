"""Five models on a line with five wrong labels. Those that get every training row right do worst on clean rows.

python examples/noisy_line.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import foldwise as fw
from foldwise.report import write_comparison

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

x = np.arange(25.0)[:, None]
y = np.where(x[:, 0] < 9.5, -1, 1)
y[[2, 5, 15, 19, 22]] *= -1
clean_x = x[:24] + 0.25
clean_y = np.where(clean_x[:, 0] < 9.5, -1, 1)


def booster(penalty):
    """Five stumps fitted to the labels as numbers. The sign of their sum is the class."""
    model = fw.HistGradientBoostingRegressor(
        max_iter=5, learning_rate=1, max_depth=1, min_samples_leaf=1, l2_regularization=penalty, start_score=0
    ).fit(x, y)
    return lambda rows: (1 + np.outer(model.predict(rows), [-1, 1])) / 2


models = {
    "forest": fw.RandomForestClassifier(20, max_depth=6, random_state=0).fit(x, y).predict_proba,
    "booster, λ = 0": booster(0),
    "booster, λ = 1": booster(1),
    "kernel vote, gamma = 1": fw.KernelVoteClassifier(gamma=1).fit(x, y).vote_shares,
    "kernel vote, gamma = 0.1": fw.KernelVoteClassifier(gamma=0.1).fit(x, y).vote_shares,
}
write_comparison(
    folder / "noisy_line.html",
    models,
    training=(x, y),
    validation=(clean_x, clean_y),
    columns=["x"],
    title="A noisy line",
    introduction="The class changes at 9.5, but five of the 25 training labels are flipped. The 24 validation labels "
    "are clean. A model that bends to reach the flipped rows scores better in training, and worse in validation.",
)
print(f"Wrote {folder / 'noisy_line.html'}")
