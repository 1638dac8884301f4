"""A binary heap for kernels: the highest priority comes first, and among equals the lowest item."""

import numpy as np

from foldwise.runtime.kernels import kernel

ENTRY = np.dtype([("priority", "f8"), ("item", "i8")])


@kernel(inline=True)
def _precedes(priority: float, item: int, heap: np.ndarray, place: int) -> bool:
    return priority > heap[place].priority or (priority == heap[place].priority and item < heap[place].item)


@kernel(inner=True)
def push(heap: np.ndarray, size: int, priority: float, item: int) -> None:
    """Add an entry to a heap of `size` entries."""
    place = size
    while place and _precedes(priority, item, heap, (place - 1) // 2):
        heap[place] = heap[(place - 1) // 2]
        place = (place - 1) // 2
    heap[place].priority, heap[place].item = priority, item


@kernel(inner=True)
def pop(heap: np.ndarray, size: int) -> int:
    """Take the first item from a heap of `size` entries."""
    top, last, place = heap[0].item, size - 1, 0
    while 2 * place + 1 < last:
        child = 2 * place + 1
        child += child + 1 < last and _precedes(heap[child + 1].priority, heap[child + 1].item, heap, child)
        if _precedes(heap[last].priority, heap[last].item, heap, child):
            break
        heap[place], place = heap[child], child
    heap[place] = heap[last]
    return top
