"""What is random in a node: its columns, which are the start of a shuffle of `scratch.drawn[0]`, and their cuts."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.keys import LANES, flip_negatives
from foldwise.engines.trees.cart.state import Scratch
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.randomness import below, derive, scramble
from foldwise.runtime.vectors import convert, lane, maximum, minimum, reinterpret, splat


@kernel(inline=True)
def _swap(columns: np.ndarray, place: int, other: int) -> None:
    column = get(columns, place)
    put(columns, place, get(columns, other))
    put(columns, other, column)


@kernel(inline=True)
def draw_columns(key: Any, first: int, stop: int, available: int, scratch: Scratch) -> None:
    for place in range(first, stop):
        other = place + below(derive(key, 3 + place), available - place)
        put(scratch.drawn[1], place, other)
        _swap(scratch.drawn, place, other)


@kernel(inline=True)
def put_back_columns(drawn: int, scratch: Scratch) -> None:
    """Undo the shuffle, so that a node's draw depends on its key alone."""
    for place in range(drawn - 1, -1, -1):
        _swap(scratch.drawn, place, get(scratch.drawn[1], place))


@kernel(inline=True)
def column_bits(columns: Any, key: Any) -> Any:
    """31 random bits for each lane's column. They place its random cut, and settle ties."""
    return reinterpret(scramble(reinterpret(columns, np.uint32), derive(key, 2)) >> 1, np.int32)


@kernel(inline=True)
def random_cuts(lowest: Any, highest: Any, bits: Any) -> Any:
    low, high = reinterpret(flip_negatives(lowest), np.float32), reinterpret(flip_negatives(highest), np.float32)
    position = low + (high - low) * (convert(bits >> 7, np.float32) * 2.0**-24)
    return maximum(minimum(flip_negatives(reinterpret(position, np.int32)), highest - 1), lowest)


@kernel(inline=True)
def random_cut(lowest: int, highest: int, column: int, key: Any) -> tuple[Any, Any]:
    """One column's cut and bits."""
    bits = column_bits(splat(np.int32(column), LANES), key)
    cuts = random_cuts(splat(np.int32(lowest), LANES), splat(np.int32(highest), LANES), bits)
    return lane(cuts, 0), lane(bits, 0)
