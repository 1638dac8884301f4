import pytest

from foldwise.fitted.options import OmittedOption, OptionValue, restored
from foldwise.store.records import decode
from foldwise.store.upgrades import upgrade


def upgraded_options(**sources):
    tree = upgrade({"type": "Results", "fields": {"options": {"mapping": sources}}}, 1)
    options = decode(tree["fields"]["options"], dict[str, OptionValue], [])
    return {name: restored(value) for name, value in options.items()}


def test_format_1_gains_a_record_for_the_pipeline():
    parts = {"schema": 1, "target": 2, "blend": 3, "decision": 4}
    tree = upgrade({"type": "Fitted", "fields": parts | {"weight_column": "w"}}, 1)
    assert tree == {
        "type": "model",
        "fields": {"pipeline": {"type": "pipeline", "fields": parts}, "weight_column": "w"},
    }


@pytest.mark.parametrize(
    "value",
    ["quick", 3, -0.5, False, ["a", "it's"], [[0, 1], [9, 0]], {1: 0.7, 2: 0.3}, [{"tree": {"max_depth": [None, 3]}}]],
)
def test_source_text_becomes_the_value_that_it_spelled(value):
    assert upgraded_options(option=repr(value)) == {"option": value}


def test_tuples_and_ranges_become_lists():
    source = "({'tree': {'max_depth': range(1, 6, 2)}},)"
    assert upgraded_options(models=source) == {"models": [{"tree": {"max_depth": [1, 3, 5]}}]}


@pytest.mark.parametrize("source", ["weight", "inf", "print('ran')", "range(0, 1000000000000)", "range('a')", "[1,"])
def test_anything_else_is_omitted_and_never_run(source, capsys):
    assert upgraded_options(weight=source) == {"weight": OmittedOption()}
    assert not capsys.readouterr().out


def test_flags_that_were_left_out_are_dropped():
    assert upgraded_options(drop="None", types="{}", pad_rows="False", diagnostics="False") == {"diagnostics": False}
