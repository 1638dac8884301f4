"""Each database's arrays, and its way to loop over them."""

import numpy as np

from foldwise.export.sql import dialects
from foldwise.export.sql.cases import search
from foldwise.export.sql.steps import Expression
from foldwise.export.sql.walks import Array, Walks
from foldwise.models.graph import FlatTrees


def _recursion(roots: str, step: str) -> str:
    return f"WITH RECURSIVE walk(state) AS ({roots} UNION ALL SELECT {step} FROM walk WHERE state >= 0)"


class NativeArrays(Walks):
    fillers = "CAST('-inf' AS float8)", "CAST('NaN' AS float8)"
    brackets: str

    def _column(self, values: np.ndarray, needs: list[Expression]) -> str:
        """A string is parsed far faster than an array. As a subquery it is built once, not for each batch of rows."""
        text = self.brackets.replace("*", ",".join(repr(value).removesuffix(".0") for value in values.tolist()))
        needs.append(
            self.steps.final(f"(SELECT CAST('{text}' AS {'float8' if values.dtype.kind == 'f' else 'int8'}[]))")
        )
        return needs[-1].name

    def _arrays(self, table: np.ndarray, needs: list[Expression]) -> list[Array]:
        name = self._column(table.T.ravel(), needs)
        return [f"{name}[{f'{first} + ' * bool(first)}{{}}]".format for first in range(0, table.size, len(table))]

    def _row(self, cells: list[str], features: list[Expression], needs: list[Expression]) -> Array:
        needs.append(self.steps.final(f"ARRAY[{', '.join(cells)}]", *features))
        return f"{needs[-1].name}[{{}}]".format

    def lookup(self, key: Expression, keys: np.ndarray, table: np.ndarray) -> list[Expression]:
        needs = [key]
        place = self.steps.final(f"array_position({self._column(keys, needs)}, CAST({key.column()} AS int8))", *needs)
        needs = [place]
        arrays = self._arrays(table, needs)
        return [self.steps.final(f"coalesce({array(place.name)}, 0)", *needs) for array in arrays]


class DuckDBArrays(NativeArrays):
    brackets = "[*]"

    def products(self, cells: list[Expression], weights: np.ndarray) -> list[Expression]:
        """The sum of the cells, of which none is NULL, times each row of weights."""
        row = self.steps.of(f"[{', '.join(f'{{{place}}}' for place in range(len(cells)))}]", *cells)
        lists = (f"CAST('{line}' AS DOUBLE[])" for line in weights.tolist())
        return [self.steps.final(f"list_inner_product({row.column()}, {line})", row) for line in lists]

    def _walk(self, roots: np.ndarray, depths: np.ndarray, step: str, needs: list[Expression]) -> str:
        move = f"lambda state, depth: CASE WHEN state < 0 THEN state ELSE {step} END"
        descent = f"list_reduce(range({self._column(depths, needs)}[tree]), {move}, root)"
        return f"list_transform({self._column(roots, needs)}, lambda root, tree: {descent})"

    def _total(self, leaves: str, values: Array) -> str:
        return f"list_sum(list_transform({leaves}, lambda leaf: {values('-leaf')}))"


class PostgreSQLArrays(NativeArrays):
    brackets = "{*}"

    def _walk(self, roots: np.ndarray, depths: np.ndarray, step: str, needs: list[Expression]) -> str:
        states = _recursion(f"SELECT unnest({self._column(roots, needs)})", step)
        return f"ARRAY({states} SELECT state FROM walk WHERE state < 0)"

    def _total(self, leaves: str, values: Array) -> str:
        return f"(SELECT sum({values('-leaf')}) FROM unnest({leaves}) AS leaf)"


class SQLiteArrays(Walks):
    """Numbers of one width in a blob. It stands where it is read, since SQLite would copy a column for every row."""

    fillers = "-9e999", "'above'"  # text sorts after every number
    # A step costs many branches of a CASE, which pays only where most of a tree is never visited.
    least_branches_of_tree = 200

    def suit(self, branches: int, spent: int, forest: FlatTrees | None = None) -> bool:
        if forest is None or forest.outputs.any():  # each output's walk would repeat the blobs
            return False
        return branches > self.least_branches_of_tree * len(forest.roots) and super().suit(branches, spent, forest)

    def _array(self, values: np.ndarray) -> Array:
        kind, spell = ("REAL", self.dialect.literal) if values.dtype.kind == "f" else ("INTEGER", str)
        distinct, places = np.unique(values, return_inverse=True)
        texts = [*map(spell, distinct.tolist())]
        width = max(map(len, texts))
        blob = np.array([text.rjust(width) for text in texts], "S")[places].tobytes().decode()
        return lambda place: f"CAST(substr(CAST('{blob}' AS BLOB), ({place} - 1) * {width} + 1, {width}) AS {kind})"

    def _arrays(self, table: np.ndarray, needs: list[Expression]) -> list[Array]:
        return [self._array(values) for values in table.T]

    def _row(self, cells: list[str], features: list[Expression], needs: list[Expression]) -> Array:
        needs += features
        return lambda place: search(place, list(enumerate(cells, 1)), "NULL")

    def _walk(self, roots: np.ndarray, depths: np.ndarray, step: str, needs: list[Expression]) -> str:
        states = _recursion(f"SELECT value FROM json_each('{roots.tolist()}')", step)
        return f"({states} SELECT json_group_array(state) FROM walk WHERE state < 0)"

    def _total(self, leaves: str, values: Array) -> str:
        return f"(SELECT sum({values('-value')}) FROM json_each({leaves}))"


WALKS: dict[type, type[DuckDBArrays | PostgreSQLArrays | SQLiteArrays]] = {
    dialects.DuckDB: DuckDBArrays,
    dialects.PostgreSQL: PostgreSQLArrays,
    dialects.SQLite: SQLiteArrays,
}
