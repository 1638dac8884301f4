import numpy as np
import polars as pl
import pytest

from foldwise import InputError
from foldwise.table.cells import Table
from foldwise.table.spelling import NUMBERS
from foldwise.table.target import infer_target, spells_numbers


def cells(values, typed=True):
    return Table({"y": pl.Series(values)}, len(values), typed=typed).column("y")


def infer(values, typed=True, task=None, positive=None):
    column = cells(values, typed)
    return infer_target(column, NUMBERS.values(column, ".") if spells_numbers(column, task) else None, task, positive)


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0.5, 1.5], "binary"),
        (["a", "b", "c"], "multiclass"),
        (list(range(10)), "multiclass"),
        (list(range(11)), "regression"),
        ([0.5, 1.0, 2.0], "regression"),
        (["0.5", "1", "NA", "2"], "regression"),
    ],
)
def test_the_task_is_inferred(values, task):
    assert infer(values).task == task


@pytest.mark.parametrize(
    ("values", "typed", "classes"),
    [
        (["2", "10", "2"], True, ["10", "2"]),
        (["2", "10.0", "NA"], False, [2, 10]),
        (["0.50", "1"], False, [0.5, 1.0]),
        (["TRUE", "false", None], False, [False, True]),
        ([" None", "mild", "mild "], False, ["None", "mild"]),
        (["5%", "10%"], False, ["10%", "5%"]),
        (["NO", "Yes", "Yes", "YES"], False, ["NO", "Yes"]),
        ([str(2**63 + 1), str(2**63)], False, [2**63, 2**63 + 1]),
        (["01", "1"], False, ["01", "1"]),
        ([2**62, 2**62 + 1], True, [2**62, 2**62 + 1]),
        (np.array([0.1, 0.2], np.float32), True, np.array([0.1, 0.2], np.float32).tolist()),
    ],
)
def test_labels_keep_their_own_type(values, typed, classes):
    target = infer(values, typed)
    assert [(label, type(label)) for label in target.classes.tolist()] == [(label, type(label)) for label in classes]
    assert target.encode(cells([str(label) for label in classes])).tolist() == [0, 1]
    assert set(target.encode(cells(values))[:2]) == {0, 1}


@pytest.mark.parametrize(
    ("values", "given", "positive"),
    [
        (["Yes", "Yes", "No"], None, "Yes"),
        (["ill", "well", "well"], None, "ill"),
        ([0, 1], "0", 0),
        ([1, 1, 0], None, 1),
    ],
)
def test_the_positive_class(values, given, positive):
    target = infer(values, positive=given)
    assert target.classes[target.positive] == positive


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (["a", "a", None], {}, "only one value, 'a'"),
        ([None, None], {}, "no values"),
        ([2.5, 2.5], {"task": "regression"}, "only one value"),
        (["a", "b"], {"task": "regression"}, "not a number"),
        (["a", "b", "c"], {"task": "binary"}, "has 3 classes"),
        (["a", "b"], {"positive": "c"}, "Choose 'a' or 'b'"),
        (["a", "b", "c"], {"positive": "c"}, "Only a binary task"),
        ([f"key {number}" for number in range(50)], {}, "50 classes in 50 rows"),
    ],
)
def test_an_unusable_target_is_refused(values, options, cause):
    with pytest.raises(InputError, match=cause):
        infer(values, **options)


def test_labels_that_look_like_damaged_numbers_are_classes_on_request():
    labels = [*map(str, range(12)), *map(str, range(12)), "12+", "12+"]
    with pytest.raises(InputError, match="set the task"):
        infer(labels, typed=False)
    assert infer(labels, typed=False, task="multiclass").classes.tolist() == sorted(set(labels))


def test_a_new_class_is_named():
    with pytest.raises(InputError, match="'c' in row 2"):
        infer(["a", "b"]).encode(cells(["a", "c"]))
