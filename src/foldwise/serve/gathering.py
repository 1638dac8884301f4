"""Small requests that arrive together are predicted together, since most of one row's time is the same for thirty."""

import asyncio
from typing import Any

from foldwise.serve.service import Service
from foldwise.table.rows import Lines

_Waiting = list[tuple[Lines, "asyncio.Future[dict[str, list[Any]]]"]]


class Gatherer:
    """No request waits for company: a batch is whatever the event loop had ready in one turn."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: _Waiting = []

    def predict(self, values: Lines) -> asyncio.Future[dict[str, list[Any]]]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append((values, future := loop.create_future()))
        return future

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._settle([(values, future) for values, future in waiting if not future.cancelled()])

    def _settle(self, waiting: _Waiting) -> None:
        try:
            parts = self._service.predict([line for values, _ in waiting for line in values])
        except Exception as error:
            if len(waiting) == 1:
                waiting[0][1].set_exception(error)
            else:  # one client's row must not fail another's
                for request in waiting:
                    self._settle([request])
            return
        start = 0
        for values, future in waiting:
            future.set_result({name: items[start : start + len(values)] for name, items in parts.items()})
            start += len(values)
