"""Files that an earlier version wrote. If one of these fails, mend the code: users hold such files."""

import json
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import foldwise as fw
from foldwise.families import FAMILIES
from foldwise.models.blend import Blend
from foldwise.models.predictor import Constant
from foldwise.store.records import RECORD_NAMES, records_in
from tests.fitted.make_fixtures import CASES, FORMAT_1, answers

FILES = sorted(FORMAT_1.parent.glob("format-*/*.fw"))


def rows_for(path):
    return json.loads((path.parent / "rows.json").read_text())


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_file_predicts_as_it_did_from_a_table_a_list_and_single_rows(path):
    model, rows, expected = fw.load(path), rows_for(path), json.loads(path.with_suffix(".json").read_text())
    singles = [answers(model, row) for row in rows]
    joined = {name: [item for single in singles for item in single[name]] for name in expected}
    # Kernels in 32 bits round by the CPU's vector width.
    tolerance = 1e-5 if {"network", "svm"} & {member.family for member in model.fitted.blend.members} else 1e-9
    for found in (answers(model, pl.DataFrame(rows)), answers(pickle.loads(pickle.dumps(model)), rows), joined):
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            if np.array(values).dtype.kind == "f":
                np.testing.assert_allclose(np.array(found[name]), values, tolerance, tolerance, strict=True)
            else:
                assert found[name] == values
    assert json.dumps(model.summary(), allow_nan=False)


def test_the_files_cover_every_family_calibration_rule_and_record_that_predicts():
    assert {path.stem for path in FILES} >= set(CASES)
    models = [fw.load(path).fitted for path in FILES]
    assert {member.family for fitted in models for member in fitted.blend.members} == set(FAMILIES), (
        "see make_fixtures.py"
    )
    decisions = [fitted.decision for fitted in models if fitted.decision.calibrator]
    assert {decision.calibrator.method for decision in decisions} == {"none", "temperature", "sigmoid", "isotonic"}
    for form in ("threshold", "scales", "costs"):
        assert any(getattr(decision.rule, form) is not None for decision in decisions)
    absent = {part for part in RECORD_NAMES if part.__module__.startswith("foldwise.")} - {
        type(record) for record in records_in(tuple(models))
    }
    assert [part for part in absent if part.__module__.split(".")[1] not in ("fitted", "selection", "auditing")] == []


def test_a_file_whose_parts_do_not_fit_together_is_refused(tmp_path):
    fitted = fw.load(FORMAT_1 / "ensemble.fw").fitted
    first, *others = fitted.blend.members
    foreign = fw.load(FORMAT_1 / "boosting-crosses.fw").fitted.blend.encoders[0]
    for parts in [
        {"schema": replace(fitted.schema, columns=fitted.schema.columns[1:])},
        {"schema": replace(fitted.schema, columns=fitted.schema.columns[:-1])},
        {"blend": Blend((foreign,) * len(fitted.blend.encoders), fitted.blend.members)},
        {"blend": replace(fitted.blend, members=(replace(first, predictor=Constant(np.full(3, 1 / 3))), *others))},
        {"blend": replace(fitted.blend, members=(replace(first, predictor=Constant(np.ones(1))), *others))},
    ]:
        fw.Model(fitted.with_pipeline(**parts)).save(tmp_path / "model.fw")
        with pytest.raises(fw.InputError, match="is damaged"):
            fw.load(tmp_path / "model.fw")


def test_a_predictor_of_another_library_is_not_saved(tmp_path):
    fitted = fw.load(FORMAT_1 / "baseline.fw").fitted
    blend = replace(fitted.blend, members=(replace(fitted.blend.members[0], predictor=object()),))
    with pytest.raises(fw.InputError, match="Pickle this model"):
        fw.Model(fitted.with_pipeline(blend=blend)).save(tmp_path / "model.fw")
    assert not list(tmp_path.iterdir())
