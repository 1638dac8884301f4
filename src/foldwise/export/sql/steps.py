"""Expressions that refer to each other, laid out as a chain of steps in one WITH clause.

An expression that is long and used twice, or that is nested deeply, becomes a column of a step, and later steps pass it
on until its last use. All others are written where they are used.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from foldwise.export.sql.dialects import Dialect
from foldwise.models.graph import Obstacle

# An expression of this many characters is repeated, not passed on. The later figures save columns on a wide table.
_SHORT = (64, 160, 1_000)
_MAX_DEPTH = 6  # of operations in one expression, for SQLite's parser
# Later work waits for the next step once one has this many new columns, by when earlier columns may have been dropped.
_NEW_COLUMNS = 300


@dataclass(eq=False)
class Expression:
    name: str
    template: str  # for `str.format` with the operands; with `is_final`, the text itself
    operands: tuple[Expression, ...]
    is_final: bool = False
    is_column: bool = False

    def column(self) -> str:
        """Its name, which makes it a column."""
        self.is_column = True
        return self.name


class Steps:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._expressions: dict[tuple[str, tuple[Expression, ...]], Expression] = {}
        self._sources: dict[str, Expression] = {}

    def of(self, template: str, *operands: Expression) -> Expression:
        """Equal expressions are one, so encoders share what they have in common."""
        key = template, operands
        if key not in self._expressions:
            self._expressions[key] = Expression(f"v{len(self._expressions)}", template, operands)
        return self._expressions[key]

    def final(self, text: str, *operands: Expression) -> Expression:
        """A column whose text names its operands' columns itself. Users' text may stand only in these."""
        expression = self.of(text, *operands)
        expression.is_final = expression.is_column = True
        return expression

    def source(self, column: str) -> Expression:
        """A column of the user's table. Unless it is qualified, SQLite takes an unknown name for a string."""
        if column not in self._sources:
            self._sources[column] = self.final(f"source.{self.dialect.name(column)}")
        return self._sources[column]

    def query(self, table: Sequence[str], outputs: dict[str, Expression]) -> str:
        """`table` is its name, after its schema if it has one."""
        dialect = self.dialect
        selected = [f"{one.column()} AS {dialect.output_name(name)}" for name, one in outputs.items()]
        for short in _SHORT:
            steps = self._steps(list(outputs.values()), short)
            if (width := max(map(len, [*steps, selected]))) <= dialect.max_columns:
                break
        else:
            cause = f"the query needs {width:,} columns at once, and {dialect.title} allows {dialect.max_columns:,}"
            raise Obstacle(cause, "Fit with fewer columns or classes, or export to DuckDB or ONNX")
        steps[1:1] = [["*"]] * dialect.padding
        prefix = "stage" if table[-1].lower().startswith("step") else "step"
        before, parts = f"{'.'.join(map(dialect.name, table))} AS source", []
        for number, columns in enumerate(steps, 1):
            body = f"SELECT {', '.join(columns or ['1 AS one'])}\n  FROM {before}{dialect.fence}"
            before = f"{prefix}_{number}"
            parts.append(f"{before} AS (\n  {body}\n)")
        return f"WITH {', '.join(parts)}\nSELECT {', '.join(selected)}\nFROM {before}\n"

    def _steps(self, outputs: list[Expression], short: int) -> list[list[str]]:
        """The select list of each step. The first reads the table."""
        sources, texts = set(self._sources.values()), self._columns(outputs, short)
        made: dict[Expression, int] = {}
        last_use: dict[Expression, int] = {}
        new: defaultdict[int, list[str]] = defaultdict(list)
        earliest = 1
        for column, (text, needs) in texts.items():
            step = 0 if column in sources else max([earliest, *(made[need] + 1 for need in needs)])
            made[column] = step
            new[step].append(f"\n    {text} AS {column.name}")
            last_use |= {need: max(step, last_use.get(need, 0)) for need in needs}
            if len(new[step]) >= _NEW_COLUMNS:
                earliest = max(earliest, step + 1)
        count = max(made.values()) + 1
        last_use |= dict.fromkeys(outputs, count)
        passed: list[list[str]] = [[] for _ in range(count)]
        for column, step in made.items():
            for later in range(step + 1, last_use[column]):
                passed[later].append(column.name)
        return [names + new[step] for step, names in enumerate(passed)]

    def _columns(self, outputs: list[Expression], short: int) -> dict[Expression, tuple[str, set[Expression]]]:
        """Each column's text and the columns that it reads, in the order in which they were made."""
        uses = Counter(outputs)
        for expression in reversed(self._expressions.values()):
            if uses[expression]:
                for index, operand in enumerate(expression.operands):
                    uses[operand] += 1 if expression.is_final else expression.template.count(f"{{{index}}}")
        columns = {}
        written: dict[Expression, tuple[str, set[Expression], int]] = {}  # as its users see it: text, needs, depth
        for expression in filter(uses.__getitem__, self._expressions.values()):
            operands = [written[operand] for operand in expression.operands]
            text = expression.template
            text = text if expression.is_final else text.format(*(operand[0] for operand in operands))
            needs = set[Expression]().union(*(operand[1] for operand in operands))
            depth = max((operand[2] + 1 for operand in operands), default=0)
            is_costly = depth >= _MAX_DEPTH or (uses[expression] > 1 and len(text) > short)
            if expression.is_column or (is_costly and operands):
                columns[expression] = text, needs
                written[expression] = expression.name, {expression}, 0
            else:
                written[expression] = text, needs, depth
        return columns
