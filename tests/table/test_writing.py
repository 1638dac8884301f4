import csv

import polars as pl

from foldwise.table.writing import write_table

CELLS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =A1", "-2.5", "+7", "-1.234,5", "plain"]


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    write_table([pl.DataFrame({"=name": CELLS, "value": -1.5}).to_dict()], tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[0] for row in rows] == ["'=name", *(f"'{cell}" for cell in CELLS[:5]), *CELLS[5:]]
    assert rows[1][1] == "-1.5"


def test_parquet_keeps_every_cell(tmp_path):
    write_table([{"=name": pl.Series(CELLS[:3])}, {"=name": pl.Series(CELLS[3:])}], tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")["=name"].to_list() == CELLS
