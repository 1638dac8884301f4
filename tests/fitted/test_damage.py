"""Wrong contents under a valid checksum: a clear error or a harmless model, whichever field is hit.

Each field of each record type gets a seeded few of its changes. FOLDWISE_FUZZ=100 tries all of them.
"""

import hashlib
import io
import json
import logging
import os
import random
import tracemalloc
from contextlib import contextmanager, nullcontext, suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import format as npy

import foldwise as fw
from foldwise.explain.reasons import top_reasons
from foldwise.store.archive import FORMAT_VERSION, HEADER, MAGIC
from foldwise.store.upgrades import upgrade
from tests.fitted.make_fixtures import FORMAT_1, answers

CHANGES_PER_FIELD = int(os.environ.get("FOLDWISE_FUZZ", 1))
MOST_BYTES = 50_000_000
ROWS = json.loads((FORMAT_1 / "rows.json").read_text())


def opened(path):
    """The JSON tree in the current format, with the arrays in their places."""
    stream, arrays = io.BytesIO(body := path.read_bytes()[HEADER.size :]), []
    line = stream.readline()
    while stream.tell() < len(body):
        arrays.append(npy.read_array(stream))
    line = json.dumps(upgrade(json.loads(line), HEADER.unpack_from(path.read_bytes())[1]))
    return json.loads(line, object_hook=lambda node: arrays[node["array"]] if node.keys() == {"array"} else node)


def seal(path, body):
    path.write_bytes(HEADER.pack(MAGIC, FORMAT_VERSION, hashlib.sha256(body).digest()) + body)
    return path


def body_of(tree):
    arrays = io.BytesIO()
    count = iter(range(10**6))

    def stored(array):
        npy.write_array(arrays, np.asarray(array, order="C"), (2, 0))
        return {"array": next(count)}

    return json.dumps(tree, default=stored).encode() + b"\n" + arrays.getvalue()


def records(node):
    if isinstance(node, dict) and "fields" in node:
        yield node
    for item in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from records(item)


def changed_arrays(array, generator):
    yield from (array[None], array.reshape(-1), np.zeros((), array.dtype), array.view(array.dtype.newbyteorder()))
    yield from (np.zeros(array.shape, dtype) for dtype in (array.dtype, "?", "u1", "i4", "i8", "f4", "f8", "U2", "c16"))
    for axis in range(array.ndim):
        yield from (array[(slice(None),) * axis + (part,)] for part in (slice(0), slice(1), slice(1, None)))
        yield from (np.flip(array, axis), np.repeat(array, 2, axis))
        yield from (
            np.empty([size * (other == axis) for other in range(array.ndim)] + [0] * (array.ndim == 1), array.dtype)
            for size in (60_000, 10**12)
        )
    for name in array.dtype.names or [None]:
        dtype = array.dtype if name is None else array.dtype[name]
        if array.size and dtype.kind in "iuf":
            limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
            others = [np.nan, np.inf, -1, 0.5] if dtype.kind == "f" else [1, 100, limits.max // 2, max(limits.min, -1)]
            for value in (limits.min, limits.max, 0, *others):
                copied = array.copy()
                (copied if name is None else copied[name]).flat[generator.randrange(array.size)] = value
                yield copied


def changes(value, generator):
    yield from (None, "other", {"type": "constant", "fields": {"prediction": np.ones(1)}})
    if isinstance(value, np.ndarray):
        yield from changed_arrays(value, generator)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float) or value is None:
        yield from (0, -1, 1, 2, (value or 2) + 1, 60_000, 2**31, 2**62, 10**400, 1e308, 5e-324, float("nan"), True)
    elif isinstance(value, str):
        yield from ("", "\ud800", "number", "date", "category", "text", "regression", "identity", "linear", "ratio")
    elif isinstance(value, list):
        yield from ([], value[1:], value[::-1], value * 2, [value], [None])
        if value and not isinstance(value[0], dict):
            yield from ([item, *value[1:]] for item in changes(value[0], generator))
    elif "mapping" in value:
        yield from ({"mapping": {}}, {"mapping": {"other": 1.5}}, {"mapping": dict.fromkeys(value["mapping"])})


def use(path):
    """Only `InputError` may escape, and after loading only where a request can be at fault."""
    try:
        model = fw.load(path)
    except fw.InputError as error:
        assert "is damaged" in str(error) and "\n" not in str(error)
        return False
    with suppress(fw.InputError):
        assert len(model.predict(ROWS[0])) == 1
        assert {len(items) for items in answers(model, ROWS * 2).values()} == {2 * len(ROWS)}
        assert len(top_reasons(model.fitted, model.fitted.schema.blank_row(), 3, 1)) == 1
    assert json.dumps(model.summary(), allow_nan=False) and repr(model).encode()
    assert model.fitted.results.out_of_fold is None or model.oof.width
    return True


def could_be_large(value):
    if isinstance(value, np.ndarray):
        return max(value.shape, default=0) > 10_000 or (value.dtype.kind in "iu" and value.max(initial=0) > 10_000)
    return isinstance(value, int) and value > 1000


@contextmanager
def little_memory():
    """Unlike the process's size, this also sees memory that is never touched. It slows Python fivefold."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_field_can_do_harm(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "foldwise")
    generator, places, failures, outcomes = random.Random(0), {}, [], []
    for path in sorted(FORMAT_1.glob("*.fw"), key=lambda path: path.stat().st_size):
        assert use(path)  # which also compiles the kernels, before memory is watched
        for record in records(tree := opened(path)):
            for name, value in record["fields"].items():
                is_empty = not (value.size if isinstance(value, np.ndarray) else value)
                places.setdefault(
                    (record["type"], *record["fields"], name, is_empty), (path, tree, record["fields"], name)
                )
    for key, (path, tree, fields, name) in places.items():
        options = list(changes(before := fields[name], generator))
        for fields[name] in generator.sample(options, min(CHANGES_PER_FIELD, len(options))):
            try:
                with little_memory() if could_be_large(fields[name]) else nullcontext():
                    outcomes.append(use(seal(tmp_path / "model.fw", body_of(tree))))
            except Exception as error:
                failures.append(f"{path.name}: {key[0]}.{name} = {fields[name]!r:.50}: {error!r:.100}")
        fields[name] = before
    assert not failures, "\n".join(failures)
    print(f"{len(outcomes)} changes to {len(places)} fields, of which {sum(outcomes)} were harmless")
    assert 0 < sum(outcomes) < len(outcomes)


@given(st.data())
def test_a_cut_or_a_flipped_bit_is_refused_and_resealing_it_does_no_harm(tmp_path_factory, data):
    whole, path = (FORMAT_1 / "boosting.fw").read_bytes(), tmp_path_factory.getbasetemp() / "flipped.fw"
    place, bit = data.draw(st.integers(0, len(whole) - 1)), 1 << data.draw(st.integers(0, 7))
    for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(fw.InputError, match=r"is damaged|not a foldwise model|has format"):
            fw.load(path)
        use(seal(path, damaged[HEADER.size :]))


def test_deep_nesting_is_refused(tmp_path):
    for body in (b"[" * 100_000, b'{"mapping": {"a": ' * 400 + b"1" + b"}}" * 400):
        assert not use(seal(tmp_path / "model.fw", body))
