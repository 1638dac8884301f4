"""The demo's table: the Wisconsin breast cancer data, which scikit-learn installs."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl

_MEASURES = (
    *("radius", "texture", "perimeter", "area", "smoothness", "compactness", "concavity", "concave points"),
    *("symmetry", "fractal dimension"),
)


def demo_table() -> pl.DataFrame:
    """Read from the file itself, because importing scikit-learn would take as long as the rest of the demo."""
    package = find_spec("sklearn")
    assert package and package.origin
    heading, *lines = (Path(package.origin).parent / "datasets/data/breast_cancer.csv").read_text("utf-8").splitlines()
    *measured, codes = np.loadtxt(lines, delimiter=",").T
    names = [form.format(measure) for form in ("mean {}", "{} error", "worst {}") for measure in _MEASURES]
    labels = np.take(heading.split(",")[2:], codes.astype(int))
    return pl.DataFrame(dict(zip(names, measured, strict=True)) | {"diagnosis": labels})
