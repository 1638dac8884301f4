"""The operations in SQL. A block's handle is an expression for each column, and NULL is the missing value."""

import math
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Literal

import numpy as np

from foldwise.export.sql import cases
from foldwise.export.sql.arrays import ARRAY_BACKENDS, TERMS, DuckDBArrays, NativeArrays
from foldwise.export.sql.dialects import Dialect, PostgreSQL
from foldwise.export.sql.steps import Expression, Steps
from foldwise.models.graph import Block, FlatTrees, Graph, Obstacle, Operand, Operation
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.table.schema import Schema

_TEMPLATES = {
    "add": "({0} + {1})",
    "subtract": "({0} - {1})",
    "multiply": "({0} * {1})",
    "divide": "({0} / {1})",
    "exp": "exp({0})",
    "log": "ln({0})",
    "floor": "floor({0})",
    "abs": "abs({0})",
    "greater": "{0} > {1}",
    "equal": "{0} = {1}",
    "missing": "{0} IS NULL",
}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
# PostgreSQL raises an error on overflow and underflow, so these foresee both, by the logarithms of the range's ends.
_SIZES = (
    "WHEN {{0}} = 0 OR {{1}} = 0 THEN {{0}} {0} {{1}} WHEN ln(abs({{0}})) {1} ln(abs({{1}})) > 709.782712893 THEN NULL"
    " WHEN ln(abs({{0}})) {1} ln(abs({{1}})) < -745.1332191 THEN 0"
)
_GUARDS = {
    "subtract": "WHEN least(abs({0}), abs({1})) < 1 THEN {0} - {1} WHEN abs({0} / 2 - {1} / 2) > 8.988465674311579e307"
    " THEN NULL",
    "multiply": _SIZES.format("*", "+"),
    "divide": _SIZES.format("/", "-"),
}
_MANY_WEIGHTS = 1_000  # past this many in a matrix, plain terms keep DuckDB's and SQLite's planners busy for seconds


class SqlGraph(Graph):
    def __init__(
        self, schema: Schema, dialect: Dialect, table: Sequence[str], carried: Sequence[str], is_compact: bool = False
    ) -> None:
        """`table` is its name, after its database schema if it has one.

        A compact query loops over arrays for all trees and large matrices, even where that is slower.
        """
        seen: dict[str, str] = {}
        for name in (column.name for column in schema.columns):
            if (other := seen.setdefault(dialect.folded(name), name)) != name:
                cause = f"{dialect.title} cannot tell column {name!r} from {other!r}"
                raise Obstacle(cause, "Rename one, and fit again")
        self.dialect, self.table, self.carried = dialect, table, carried
        self.steps = Steps(dialect)
        self._arrays = ARRAY_BACKENDS[type(dialect)](self.steps)
        self._is_compact, self._branches = is_compact, 0

    def number(self, column: str) -> Block:
        cell = self.steps.source(column)
        return self._block([self.steps.final(self.dialect.number(cell.name, column), cell)])

    def seconds(self, column: str) -> Block:
        cell = self.steps.source(column)
        return self._block([self.steps.final(self.dialect.seconds(cell.name, column), cell)])

    def match(self, column: str, meanings: Mapping[str, float], other: float, any_case: bool = False) -> Block:
        dialect, level = self.dialect, self._level(column)
        self._spend(len(meanings))
        branches = " ".join(
            f"WHEN {dialect.text(text)} THEN {dialect.literal(float(meaning))}"
            for text, meaning in meanings.items()
            if dialect.holds(text)
        )
        subject = f"lower({level.name})" if any_case else level.name
        text = f"CASE {subject} {branches} ELSE {dialect.literal(float(other))} END"
        return self._block([self.steps.final(text, level)])

    def _level(self, column: str) -> Expression:
        """As `table.values.tidied`."""
        dialect, cell = self.dialect, self.steps.source(column)
        text = f"coalesce(CAST({cell.name} AS TEXT), '')"
        for old, new in (("\u00a0", " "), ("\r\n", "\n")):
            text = f"replace({text}, {dialect.text(old)}, {dialect.text(new)})"
        level = self.steps.of(
            "CASE WHEN lower({0}) IN ('true', 'false') THEN lower({0})"
            " WHEN {0} LIKE '%.%0' AND ltrim(substr(rtrim({0}, '0'), 2), '0123456789') = '.'"
            " AND ltrim(substr({0}, 1, 1), '-0123456789') = '' AND {0} NOT LIKE '-.%'"
            " THEN rtrim(rtrim({0}, '0'), '.') ELSE {0} END",
            self.steps.final(dialect.trimmed(text), cell),
        )
        level.column()
        return level

    def constant(self, values: np.ndarray) -> Block:
        return self._block([self._literal(value) for value in values])

    def take(self, block: Block, indices: np.ndarray) -> Block:
        return self._block([block.handle[index] for index in indices])

    def formula(self, operation: Operation, left: Block, right: Block) -> Block:
        operands, text = (left.handle[0], right.handle[0]), _TEMPLATES[operation]
        for operand in operands:
            operand.column()  # PostgreSQL would work out a constant's logarithm even in a branch that is never taken
        guards = "WHEN {1} = 0 THEN NULL " * (operation == "divide")
        guards += _GUARDS[operation] if isinstance(self.dialect, PostgreSQL) else ""
        result = self._block([self.steps.of(f"CASE {guards} ELSE {text} END" if guards else text, *operands)])
        return (result.of("abs") < math.inf).then(result, math.nan)

    def lookup(self, key: Block, keys: np.ndarray, table: np.ndarray) -> Block:
        if isinstance(self._arrays, NativeArrays) and self._arrays.suit(table.size, self._branches):
            return self._block(self._arrays.lookup(key.handle[0], keys, table))
        self._spend(int(np.count_nonzero(table)))
        return self._block([cases.lookup(self.steps, key.handle[0], keys, values) for values in table.T])

    def curves(self, block: Block, knots: np.ndarray, heights: np.ndarray) -> Block:
        self._spend(int(np.count_nonzero(np.diff(knots, prepend=-np.inf))) * heights.shape[-1])
        columns = zip(block.handle, knots, heights, strict=True)
        return self._block([cases.curve(self.steps, one, at, line) for one, at, lines in columns for line in lines.T])

    def reduce(self, block: Block, to: Literal["sum", "largest"]) -> Block:
        return self._block([self._reduced(block.handle, to)])

    def first_largest(self, block: Block) -> Block:
        largest = self.reduce(block, "largest")
        branches = [part for index in range(block.width - 1) for part in (block[index].of("equal", largest), index)]
        return self.apply("case", *branches, block.width - 1)

    def tree_sums(self, features: Block, trees: TreeEnsemble) -> Block:
        sums, outputs = super().tree_sums, range(len(trees.start))
        if not self._is_compact or isinstance(self._arrays, NativeArrays) or not trees.outputs.any():
            return sums(features, trees)
        # Each output's traversal repeats the blobs, so it gets those of its own trees alone.
        return self.join([sums(features, trees.select(np.flatnonzero(trees.outputs == one)))[one] for one in outputs])

    def trees(self, features: Block, forest: FlatTrees) -> Block:
        branches = cases.count_branches(forest)
        if self._is_compact or self._arrays.suit(branches, self._branches, forest):
            sums = self._arrays.sums(features.handle, forest)
        else:
            self._spend(branches)
            sums = cases.sums(self.steps, features.handle, forest)
        return self._block([self._reduced(terms, "sum") for terms in sums])

    def finish(self, prediction: Block, probabilities: Block, bounds: Block, classes: np.ndarray) -> bytes:
        answer = prediction.handle[0]
        if len(classes):
            branches = " ".join(f"WHEN {code} THEN {self._label(label)}" for code, label in enumerate(classes.tolist()))
            answer = self.steps.final(f"CASE {answer.column()} {branches} END", answer)
        outputs = {"prediction": answer}
        outputs |= {f"proba_{label}": probabilities.handle[code] for code, label in enumerate(classes)}
        if bounds.width and len(classes):
            members = zip(classes, bounds.handle, strict=True)
            outputs |= {f"in_set_{label}": self.steps.of("{0} > 0", one) for label, one in members}
        elif bounds.width:
            outputs |= zip(("lower", "upper"), bounds.handle, strict=True)
        for name in self.carried:
            if self.dialect.folded(name) in map(self.dialect.folded, outputs):
                raise Obstacle(f"the output already has a column named {name!r}", "Carry another column")
        return self.steps.query(self.table, {name: self.steps.source(name) for name in self.carried} | outputs).encode()

    def _label(self, label: str | float) -> str:
        if isinstance(label, str):
            return self.dialect.text(label)
        return self.dialect.literal(label) if isinstance(label, float) else str(label).upper()

    def _apply(self, operation: Operation, operands: Sequence[Operand], width: int) -> Block:
        if operation == "case":
            branches = " ".join(f"WHEN {{{index}}} THEN {{{index + 1}}}" for index in range(0, len(operands) - 1, 2))
            template = f"CASE {branches} ELSE {{{len(operands) - 1}}} END"
        else:
            template = _TEMPLATES[operation]
        neutral = self._literal(_NEUTRAL[operation]) if operation in _NEUTRAL else None
        blocks = [one if isinstance(one, Block) else self.constant(np.atleast_1d(one)) for one in operands]
        rows = zip(*(block.handle * (width // block.width) for block in blocks), strict=True)
        return self._block([row[0] if row[-1] is neutral else self.steps.of(template, *row) for row in rows])

    def _join(self, blocks: Sequence[Block]) -> Block:
        return self._block([expression for block in blocks for expression in block.handle])

    def _linear(self, block: Block, weights: np.ndarray, intercepts: np.ndarray) -> Block:
        count, dialect = int(np.count_nonzero(weights)), self.dialect
        is_large = count > _MANY_WEIGHTS and len(weights) > 1
        if is_large and (self._is_compact or isinstance(self._arrays, DuckDBArrays)):
            return self._block(self._arrays.products(block.handle, weights)) + intercepts
        self._spend(count)
        spelled = (lambda weight: dialect.bound(dialect.literal(weight))) if is_large else dialect.literal
        sums = []
        for row, intercept in zip(weights.tolist(), intercepts, strict=True):
            pairs = zip(row, block.handle, strict=True)
            terms = [self.steps.of(f"{spelled(weight)} * {{0}}", one) for weight, one in pairs if weight]
            sums.append(self._reduced([*terms, self._literal(intercept)], "sum"))
        return self._block(sums)

    def _reduced(self, terms: Sequence[Expression], to: Literal["sum", "largest"]) -> Expression:
        if len(terms) <= 1:
            return terms[0] if terms else self._literal(0)
        if len(terms) > TERMS:
            return self._reduced([self._reduced(part, to) for part in batched(terms, TERMS, strict=False)], to)
        indices = [f"{{{index}}}" for index in range(len(terms))]
        template = f"({' + '.join(indices)})" if to == "sum" else f"{self.dialect.largest}({', '.join(indices)})"
        return self.steps.of(template, *terms)

    def _spend(self, branches: int) -> None:
        self._branches += branches
        if self._branches > self.dialect.max_branches:
            limit = f"{self.dialect.max_branches:,} branches and terms, the limit for {self.dialect.title}"
            raise Obstacle(f"the query would have over {limit}", is_size=True)

    def _literal(self, value: float | np.number) -> Expression:
        return self.steps.of(self.dialect.literal(float(value)))

    def _block(self, expressions: list[Expression]) -> Block:
        return Block(self, len(expressions), expressions)
