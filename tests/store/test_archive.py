import hashlib
import re
from dataclasses import field
from functools import reduce
from typing import Literal

import numpy as np
import pytest
from numba import TypingError
from numpy.typing import NDArray

from foldwise import InputError
from foldwise.runtime.kernels import kernel
from foldwise.store.archive import FORMAT_VERSION, HEADER, MAGIC, blaming, load_record, save_record
from foldwise.store.records import MAX_DEPTH, MAX_USES, record


@record("test_leaf")
class Leaf:
    nodes: np.ndarray
    size: int

    def __post_init__(self):
        if len(self.nodes) != self.size:
            raise ValueError("wrong size")


@record("test_root")
class Root:
    leaves: tuple[Leaf | None, ...]
    scores: dict[str, float | None]


NODES = np.array([(1, 0.5), (2, np.nan)], dtype=np.dtype([("left", "u1"), ("value", "f8")], align=True))


@pytest.fixture
def path(tmp_path):
    save_record(Root((Leaf(NODES, np.int64(2)), None), {"array": 0.1, "type": None}), tmp_path / "record")
    return tmp_path / "record"


def rewrite(path, old, new, version=FORMAT_VERSION):
    body = path.read_bytes()[HEADER.size :]
    assert old in body
    body = body.replace(old, new)
    path.write_bytes(HEADER.pack(MAGIC, version, hashlib.sha256(body).digest()) + body)


def test_a_record_comes_back_equal(path):
    loaded = load_record(path, Root)
    assert loaded.scores == {"array": 0.1, "type": None}
    assert loaded.leaves[1] is None
    assert loaded.leaves[0].nodes.dtype == NODES.dtype
    for name in NODES.dtype.names:
        np.testing.assert_array_equal(loaded.leaves[0].nodes[name], NODES[name])


def test_every_flipped_byte_and_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        for damaged in (whole[:position], whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError):
                load_record(path, Root)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"size": 2', b'"size": 3'),
        (b'"size": 2', b'"size": "2"'),
        (b'{"array": 0}', b'{"array": 7}'),
        (b"(2,), }" + b" " * 12, b"(2000000000000,), }"),
        (b"'<f8'", b"'|O8'"),
    ],
)
def test_a_valid_checksum_does_not_excuse_wrong_contents(path, old, new):
    rewrite(path, old, new)
    with pytest.raises(InputError, match="is damaged"):
        load_record(path, Root)


def test_equal_arrays_are_saved_once_but_cannot_be_used_without_end(path):
    save_record(Root(tuple(Leaf(np.arange(1000), 1000) for _ in range(MAX_USES + 1)), {}), path)
    assert path.read_bytes().count(b"NUMPY") == 2
    assert all((leaf.nodes == np.arange(1000)).all() for leaf in load_record(path, Root).leaves)
    rewrite(path, b'{"array": 1}', b'{"array": 0}')
    with pytest.raises(InputError, match=r"test_leaf\.nodes has a wrong"):
        load_record(path, Root)


@record("test_chain")
class Chain:
    rest: "Chain | None"


def test_records_cannot_nest_without_end(path):
    save_record(reduce(lambda rest, _: Chain(rest), range(MAX_DEPTH + 1), None), path)
    with pytest.raises(InputError, match="nested too deeply"):
        load_record(path, Chain)


def test_only_records_of_the_fields_type_are_built(path):
    rewrite(path, b'"test_leaf"', b'"test_chain"')
    with pytest.raises(InputError, match=r"test_root\.leaves has a wrong type"):
        load_record(path, Root)
    rewrite(path, b'"test_chain"', b'"Leaf"')
    with pytest.raises(InputError, match="unknown type, 'Leaf'"):
        load_record(path, Root)


type Side = Literal["left", "right"]
type Sides = tuple[Side | None, ...]


@record("test_aliased")
class Aliased:
    sides: Sides | None
    values: NDArray[np.float64]
    size: int = field(metadata={"key": "count"})


def test_the_file_knows_no_class_and_no_attribute_and_sees_through_aliases(path):
    save_record(Aliased(("left", None), np.ones(1), 3), path)
    assert not re.search(b"Aliased|size", path.read_bytes()) and b'"count": 3' in path.read_bytes()
    assert load_record(path, Aliased) == Aliased(("left", None), np.ones(1), 3)
    rewrite(path, b'"left"', b'"up"')
    with pytest.raises(InputError, match=r"test_aliased\.sides has a wrong"):
        load_record(path, Aliased)


def test_two_classes_cannot_be_one_record():
    with pytest.raises(TypeError, match="both the record 'test_leaf'"):
        record("test_leaf")(type("Other", (), {}))


def test_a_newer_format_says_so(path):
    rewrite(path, b"", b"", version=FORMAT_VERSION + 1)
    with pytest.raises(InputError, match="Upgrade foldwise"):
        load_record(path, Root)


def test_a_file_is_blamed_for_its_contents_but_not_for_this_machine(tmp_path):
    with pytest.raises(InputError, match="is damaged: tuple index"), blaming("model.fw"):
        np.zeros(1).shape[1]
    with pytest.raises(TypingError), blaming("model.fw"):
        kernel(lambda value: value.absent)(1)
    with pytest.raises(FileNotFoundError), blaming("model.fw"):
        (tmp_path / "cache").read_bytes()
