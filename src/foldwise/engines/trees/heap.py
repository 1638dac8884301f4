"""A binary heap for kernels: the highest priority comes first, and among equals the lowest item."""

import numpy as np

from foldwise.runtime.kernels import kernel

ENTRY = np.dtype([("priority", "f8"), ("item", "i8")])


@kernel(inline=True)
def _precedes(priority: float, item: int, heap: np.ndarray, index: int) -> bool:
    return priority > heap[index].priority or (priority == heap[index].priority and item < heap[index].item)


@kernel(inner=True)
def push(heap: np.ndarray, size: int, priority: float, item: int) -> None:
    """Add an entry to a heap of `size` entries."""
    index = size
    while index and _precedes(priority, item, heap, (index - 1) // 2):
        heap[index] = heap[(index - 1) // 2]
        index = (index - 1) // 2
    heap[index].priority, heap[index].item = priority, item


@kernel(inner=True)
def pop(heap: np.ndarray, size: int) -> int:
    """Take the first item from a heap of `size` entries."""
    top, last, index = heap[0].item, size - 1, 0
    while 2 * index + 1 < last:
        child = 2 * index + 1
        child += child + 1 < last and _precedes(heap[child + 1].priority, heap[child + 1].item, heap, child)
        if _precedes(heap[last].priority, heap[last].item, heap, child):
            break
        heap[index], index = heap[child], child
    heap[index] = heap[last]
    return top
