"""The routes."""

import asyncio
import logging
import traceback
from contextlib import suppress

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from foldwise.errors import InputError
from foldwise.fitted.file import load_fitted
from foldwise.runtime.threads import thread_count
from foldwise.serve import MAX_BODY_MEGABYTES
from foldwise.serve.document import docs_page, model_facts, openapi_document
from foldwise.serve.request import RequestError, parse
from foldwise.serve.service import MicroBatcher, Service
from foldwise.store.output import PathLike
from foldwise.store.records import Json
from foldwise.table.limits import MEGABYTE
from foldwise.table.scalars import Unusual

logger = logging.getLogger(__name__)

# Handing a request to a thread costs more than a few rows do. Larger ones go there, so that others are not held up.
_SMALL_BODY_BYTES, _SMALL_ROWS = 16_384, 32


class _PredictEndpoint:
    """A plain ASGI endpoint: FastAPI's handling of a request would take longer than the prediction."""

    def __init__(self, service: Service, max_bytes: int) -> None:
        self._service, self._batcher, self._max_bytes = service, MicroBatcher(service), max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            status, content = 200, await self._answer(await self._body(scope, receive))
        except ClientDisconnect:
            return
        except (RequestError, InputError) as error:
            refusal = error if isinstance(error, RequestError) else RequestError.of_rows(error)
            status, content = refusal.status, _json(refusal.body())
        except Exception as error:  # its message could quote a cell
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("A request failed with %s at\n%s", type(error).__name__, frames)
            status, content = 500, _json({"detail": "The model failed. The server's log says where."})
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    async def _body(self, scope: Scope, receive: Receive) -> bytes:
        promised, body = int(dict(scope["headers"]).get(b"content-length", 0)), bytearray()
        while max(promised, len(body)) <= self._max_bytes:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message.get("body", b"")
            if not message.get("more_body") and len(body) <= self._max_bytes:
                return bytes(body)
        raise RequestError(
            f"The body is over {self._max_bytes:,} bytes, the limit. Send the rows in parts.", status=413
        )

    async def _answer(self, body: bytes) -> bytes:
        if len(body) <= _SMALL_BODY_BYTES:
            request = parse(body)
            if len(request.rows) <= _SMALL_ROWS and not request.coverage and not request.reasons:
                with suppress(Unusual):
                    values, warnings = self._service.read(request, usual_only=True)
                    return _json(self._service.finish(await self._batcher.predict(values), warnings))
        return await asyncio.to_thread(lambda: _json(self._service.answer(parse(body))))


class _App(FastAPI):
    def __init__(self, predict: _PredictEndpoint, document: Json) -> None:
        super().__init__(title="foldwise", docs_url=None, redoc_url=None)
        self._predict, self._document = predict, document
        self.router.add_route("/predict", predict, ["POST"])  # type: ignore[arg-type]

    def openapi(self) -> Json:
        return self._document

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Middleware that a user has added, say to check a key, must see every request.
        is_prediction = scope.get("method") == "POST" and scope["path"] == "/predict" and not self.user_middleware
        await (self._predict if is_prediction else super().__call__)(scope, receive, send)


def create_app(model: PathLike, max_body_mb: float = MAX_BODY_MEGABYTES, threads: int | None = None) -> FastAPI:
    """An ASGI app for the model file at this path. Its kernels are compiled by the time that it is returned."""
    service, max_bytes = Service(load_fitted(model), thread_count(threads)), round(max_body_mb * MEGABYTE)
    service.warm_up()
    app = _App(_PredictEndpoint(service, max_bytes), openapi_document(service.fitted, max_bytes))
    facts = model_facts(service.fitted, max_bytes)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/model")
    async def describe() -> dict[str, object]:
        return facts

    @app.get("/docs")
    def docs() -> HTMLResponse:
        return HTMLResponse(docs_page(app.openapi(), facts))

    return app


def _json(content: object) -> bytes:
    return to_json(content, inf_nan_mode="null")
