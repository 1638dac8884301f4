"""The operations in ONNX, which need the onnx extra. A block's handle names a (rows, columns) tensor of doubles."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from importlib.metadata import version
from itertools import count, product
from operator import add
from typing import Any, Literal

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from foldwise.models.graph import Block, FlatTrees, Obstacle, Operand, Operation, TensorGraph
from foldwise.table.schema import Schema

DOUBLE, INT64, STRING, BOOL = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING, TensorProto.BOOL
ML = "ai.onnx.ml"
# The first versions with StringSplit, and with trees whose thresholds and sums are doubles.
_OPSETS, _IR_VERSION = {"": 20, ML: 5}, 10
_MAX_BYTES = 2**31 - 2**20  # of a protocol buffer
_CELLS_AT_ONCE = 1 << 19
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "exp": "Exp",
    "log": "Log",
    "floor": "Floor",
    "abs": "Abs",
    "greater": "Greater",
    "equal": "Equal",
    "missing": "IsNaN",
}
_WHOLE = re.compile(r"-?\d+")
_COLUMNS_PER_GROUP = 2_000
_AT_MOST = 0  # the mode BRANCH_LEQ


class OnnxGraph(TensorGraph):
    def __init__(self, schema: Schema) -> None:
        self._types = {one.name: DOUBLE if one.kind in ("number", "date") else STRING for one in schema.columns}
        if "" in self._types:
            raise Obstacle("a column has an empty name", "Rename it, and fit again")
        self._names = (name for number in count() if (name := f"v{number}") not in self._types)
        self._nodes: list[NodeProto] = []
        self._tensors: list[TensorProto] = []
        self._bytes = 0

    def node(self, operator: str, *inputs: object, outputs: int = 1, **attributes: Any) -> Any:
        names = [next(self._names) for _ in range(outputs)]
        node = helper.make_node(operator, [*map(self._name, inputs)], names, **attributes)
        self._nodes.append(node)
        self._spend(node.ByteSize() if node.domain else 0)
        return names[0] if outputs == 1 else names

    def loop(self, trips: int | str, start: str, step: Callable[[str, str], str], is_sequence: bool = False) -> str:
        outer, self._nodes = self._nodes, []
        trip, going, state = (next(self._names) for _ in range(3))
        results = self.node("Identity", going), step(trip, state)
        declare = helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
        flags = [helper.make_tensor_value_info(name, BOOL, []) for name in (going, results[0])]
        inputs = [helper.make_tensor_value_info(trip, INT64, []), flags[0], declare(state, DOUBLE, None)]
        body = helper.make_graph(self._nodes, trip, inputs, [flags[1], declare(results[1], DOUBLE, None)])
        self._nodes = outer
        return self.node("Loop", trips, True, start, body=body)

    def in_batches(self, block: Block, cells_per_row: int, width: int, function: Callable[[Block], Block]) -> Block:
        """`function` on a few rows at a time, so that its memory does not grow with the input."""
        size = max(1, _CELLS_AT_ONCE // cells_per_row)

        def step(trip: str, parts: str) -> str:
            first = self.node("Mul", trip, [size])
            rows = self.block(block.width, "Slice", block, first, self.node("Add", first, [size]), [0])
            return self.node("SequenceInsert", parts, function(rows))

        trips = self.node(
            "Div", self.node("Add", self.node("Squeeze", self.node("Shape", block, end=1)), size - 1), size
        )
        no_rows = self.node("SequenceConstruct", np.empty((0, width)))
        return self.block(width, "ConcatFromSequence", self.loop(trips, no_rows, step, is_sequence=True), axis=0)

    def number(self, column: str) -> Block:
        return self.block(1, "Unsqueeze", column, [1])

    def seconds(self, column: str) -> Block:
        return self.number(column)

    def match(self, column: str, meanings: Mapping[str, float], other: float, any_case: bool = False) -> Block:
        """ONNX cannot edit strings, so each level is listed in its usual spellings. Splitting nowhere strips spaces."""
        pieces, _ = self.node("StringSplit", column, outputs=2, maxsplit=0)
        blanks = self.node("Expand", np.array([[""]], object), self._one_column(column))
        stripped = self.node("Gather", self.node("Concat", pieces, blanks, axis=1), [0], axis=1)
        spelled = {form: meaning for level, meaning in meanings.items() for form in _spellings(level, any_case)}
        tensors = {"values_tensor": [*spelled.values()], "default_tensor": [other]}
        attributes = {name: numpy_helper.from_array(np.array(values, np.float64)) for name, values in tensors.items()}
        return self.block(1, "LabelEncoder", stripped, domain=ML, keys_strings=[*spelled], **attributes)

    def _one_column(self, column: str) -> str:
        return self.node("Concat", self.node("Shape", column), [1], axis=0)

    def constant(self, values: np.ndarray) -> Block:
        shape = self._one_column(next(iter(self._types)))
        return self.block(len(values), "Expand", values[None].astype(np.float64), shape)

    def take(self, block: Block, indices: np.ndarray) -> Block:
        if np.array_equal(indices, np.arange(block.width)):
            return block
        return self.block(len(indices), "Gather", block, indices, axis=1)

    def formula(self, operation: Operation, left: Block, right: Block) -> Block:
        result = left.of(operation, right)
        return (result.of("abs") < np.inf).then(result, np.nan)

    def lookup(self, key: Block, keys: np.ndarray, table: np.ndarray) -> Block:
        absent = int(keys.min(initial=0)) - 1  # listed too, since the operator needs a key
        indices = self.node(
            "LabelEncoder",
            self.node("Cast", key.filled(absent), to=INT64),
            domain=ML,
            keys_int64s=[*keys.tolist(), absent],
            values_int64s=range(len(keys) + 1),
            default_int64=len(keys),
        )
        padded = np.vstack([table, np.zeros(table.shape[1])])
        return self.block(table.shape[1], "Gather", padded, self.node("Squeeze", indices, [1]))

    def reduce(self, block: Block, to: Literal["sum", "largest"]) -> Block:
        return self.block(1, "ReduceSum" if to == "sum" else "ReduceMax", block, [1])

    def curves(self, block: Block, knots: np.ndarray, heights: np.ndarray) -> Block:
        """A curve is its first value, plus each piece's rise times the share of it that the input has passed."""
        starts, gaps = knots[:, None, :-1], np.diff(knots)[:, None]
        columns = self.node("Unsqueeze", self.node("Transpose", block), [2])
        passed = self.node("Div", self.node("Sub", columns, starts), np.where(gaps, gaps, 1))
        rises = self.node("MatMul", self.node("Clip", passed, 0.0, 1.0), np.diff(heights, axis=1))
        firsts = heights[:, 0].ravel()
        return self.block(len(firsts), "Flatten", self.node("Transpose", rises, perm=[1, 0, 2])) + firsts

    def first_largest(self, block: Block) -> Block:
        return self.block(1, "Cast", self.node("ArgMax", block, axis=1), to=DOUBLE)

    def trees(self, features: Block, forest: FlatTrees) -> Block:
        return _tree_sums(self, features, forest)

    def finish(self, prediction: Block, probabilities: Block, bounds: Block, classes: np.ndarray) -> bytes:
        answer = self.node("Squeeze", prediction, [1])
        if not len(classes):
            outputs = [self._output("prediction", answer, DOUBLE)]
        else:
            labels = classes.astype(object) if classes.dtype.kind == "U" else classes
            answer = self.node("Gather", labels, self.node("Cast", answer, to=INT64))
            outputs = [
                self._output("prediction", answer, helper.np_dtype_to_tensor_dtype(labels.dtype)),
                self._output("probabilities", probabilities.handle, DOUBLE, len(classes)),
            ]
        if bounds.width:
            name, kind = ("sets", BOOL) if len(classes) else ("intervals", DOUBLE)
            outputs.append(self._output(name, self.node("Cast", bounds, to=kind), kind, bounds.width))
        inputs = [helper.make_tensor_value_info(name, kind, ["rows"]) for name, kind in self._types.items()]
        model = helper.make_model(
            helper.make_graph(self._nodes, "foldwise", inputs, outputs, self._tensors),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="foldwise",
            producer_version=version("foldwise"),
        )
        helper.set_model_props(model, {"classes": json.dumps(classes.tolist())} if len(classes) else {})
        return model.SerializeToString()

    def _output(self, name: str, value: str, kind: int, *shape: int) -> ValueInfoProto:
        while name in self._types:  # inputs and outputs share one set of names
            name += "_"
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        return helper.make_tensor_value_info(name, kind, ["rows", *shape])

    def _apply(self, operation: Operation, operands: Sequence[Operand], width: int) -> Block:
        inputs = [one if isinstance(one, Block) else np.asarray(one, np.float64) for one in operands]
        if operation != "case":
            return self.block(width, _OPERATORS[operation], *inputs)
        result = self.block(width, "Where", *inputs[-3:])
        for index in reversed(range(0, len(inputs) - 3, 2)):
            result = self.block(width, "Where", inputs[index], inputs[index + 1], result)
        return result

    def _join(self, blocks: Sequence[Block]) -> Block:
        return self.block(sum(block.width for block in blocks), "Concat", *blocks, axis=1)

    def _linear(self, block: Block, weights: np.ndarray, intercepts: np.ndarray) -> Block:
        return self.block(len(weights), "Gemm", block, weights.T.astype(np.float64), intercepts.astype(np.float64))

    def _name(self, value: object) -> str:
        if isinstance(value, str | Block):
            return value if isinstance(value, str) else value.handle
        array = np.asarray(value)
        self._spend(array.nbytes)
        self._tensors.append(numpy_helper.from_array(array, next(self._names)))
        return self._tensors[-1].name

    def _spend(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _MAX_BYTES:
            raise Obstacle("the file would pass 2 GB, which is ONNX's limit", is_size=True)


def _spellings(level: str, any_case: bool) -> Iterator[str]:
    yield from (level, level.replace(" ", "\u00a0"), level.replace("\n", "\r\n"))
    if _WHOLE.fullmatch(level):
        yield from (f"{level}.0", f"{level}.00")
    elif any_case or level in ("true", "false"):
        yield from map("".join, product(*zip(level, level.upper(), strict=True)))


def _tree_sums(graph: OnnxGraph, features: Block, forest: FlatTrees) -> Block:
    """As TreeEnsemble nodes.

    That operator's own test of membership makes onnxruntime copy a subtree for each member of a set. So each set of
    levels becomes a column of 0 and 1, and trees go in groups that need a bounded number of those.
    """
    splits, width = forest.splits, forest.values.shape[1]
    costs = np.bincount(forest.tree[splits], forest.level_set[splits] >= 0) + (width if width > 1 else 0)
    groups = (np.cumsum(costs) // _COLUMNS_PER_GROUP)[forest.tree[splits]]

    def total(rows: Block) -> Block:
        bins = {
            column: graph.node("Cast", graph.node("Gather", rows, column, axis=1), to=INT64) for column in forest.bins
        }
        parts = np.split(splits, np.flatnonzero(np.diff(groups)) + 1)
        return reduce(add, (_tree_group(graph, rows, bins, forest, part) for part in parts))

    cells = features.width + int(min(costs.sum(), _COLUMNS_PER_GROUP))
    return graph.in_batches(features, cells, len(forest.start), total)


def _tree_group(graph: OnnxGraph, rows: Block, bins: dict[int, str], forest: FlatTrees, splits: np.ndarray) -> Block:
    columns, thresholds = forest.column[splits], forest.threshold[splits]
    blocks = [rows]
    for column in bins.keys() & set(columns.tolist()):
        own = forest.column[splits] == column
        sets, indices = np.unique(forest.level_set[splits[own]], return_inverse=True)
        columns[own], thresholds[own] = sum(block.width for block in blocks) + indices, 0.5
        sides = graph.node("Gather", forest.goes_right(sets, column).T, bins[column])
        blocks.append(graph.block(len(sets), "Cast", sides, to=DOUBLE))

    children, trees = forest.children(splits), np.unique(forest.tree[splits])
    is_leaf = forest.is_leaf[children]
    leaves, targets = children[is_leaf], np.searchsorted(splits, children)
    targets[is_leaf] = np.arange(len(leaves))
    arrays = {
        "tree_roots": np.searchsorted(splits, forest.roots[trees]),
        "nodes_featureids": columns,
        "nodes_missing_value_tracks_true": ~forest.missing_right[splits],
        "nodes_truenodeids": targets[:, 0],
        "nodes_trueleafs": is_leaf[:, 0],
        "nodes_falsenodeids": targets[:, 1],
        "nodes_falseleafs": is_leaf[:, 1],
    }

    def ensemble(width: int, outputs: np.ndarray, weights: np.ndarray) -> Block:
        return graph.block(
            width,
            "TreeEnsemble",
            graph.join(blocks),
            domain=ML,
            n_targets=width,
            nodes_splits=numpy_helper.from_array(thresholds),
            nodes_modes=numpy_helper.from_array(np.full(len(splits), _AT_MOST, np.uint8)),
            leaf_targetids=outputs.tolist(),
            leaf_weights=numpy_helper.from_array(weights.astype(np.float64)),
            **{name: array.astype(np.int64).tolist() for name, array in arrays.items()},
        )

    if forest.values.shape[1] == 1:
        return ensemble(len(forest.start), forest.outputs[forest.tree[leaves]], forest.values[forest.child[leaves], 0])
    # A leaf of the operator holds one number, so each tree gives the row of its leaf's values.
    used, indices = np.unique(forest.child[leaves], return_inverse=True)
    found = graph.node("Cast", ensemble(len(trees), forest.tree[leaves] - trees[0], indices), to=INT64)
    values = graph.node("Gather", forest.values[used], found)
    return graph.block(len(forest.start), "ReduceSum", values, [1], keepdims=0)
