"""The routes of the server."""

import asyncio
from collections.abc import Awaitable, Mapping

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tfseq.core.errors import UserError
from tfseq.core.logs import log
from tfseq.lite.server import rest
from tfseq.lite.server.batcher import Batcher
from tfseq.lite.server.limits import Limits
from tfseq.lite.server.rest import MODEL_PATH
from tfseq.lite.server.signatures import Signature
from tfseq.serving.padding import Arrays

_MAX_VALUES_AT_ONCE = 10_000  # A larger answer is written in a thread, so that others go on.


def make_app(signatures: Mapping[str, Signature], version: str, limits: Limits) -> Starlette:
    """Returns the application that serves these signatures, as that version of the model."""
    batchers = {name: Batcher(each, limits.batch_size) for name, each in signatures.items()}

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def status(request: Request) -> Response:
        no_error = {"error_code": "OK", "error_message": ""}
        state = {"version": version, "state": "AVAILABLE", "status": no_error}
        return JSONResponse({"model_version_status": [state]})

    async def metadata(request: Request) -> Response:
        model = {"name": "tfseq", "signature_name": "", "version": version}
        return JSONResponse({"model_spec": model, "metadata": rest.describe(signatures)})

    async def predict(request: Request) -> Response:
        body = await _read_body(request, limits.max_bytes)
        try:
            query = rest.read_query(body, signatures, limits.max_rows)
            limits.check_work(query.signature, query.inputs, signatures)
            outputs = await _unless_abandoned(
                batchers[query.signature].answer(query.inputs), request
            )
            if outputs is None:
                return Response(status_code=400)  # Nobody reads it.
            if sum(array.size for array in outputs.values()) > _MAX_VALUES_AT_ONCE:
                answer = await asyncio.to_thread(rest.answer_body, query, outputs)
            else:
                answer = rest.answer_body(query, outputs)
        except UserError as error:
            raise HTTPException(400, str(error)) from None
        except Exception:
            log.exception("a request failed")
            raise HTTPException(500, "the model failed on this request; see its log") from None
        return Response(answer, media_type="application/json")

    routes = [Route("/health", health)]
    for path in (MODEL_PATH, f"{MODEL_PATH}/versions/{version}"):
        routes.append(Route(f"{path}:predict", predict, methods=["POST"]))
        routes.append(Route(f"{path}/metadata", metadata))
        routes.append(Route(path, status))
    return Starlette(routes=routes, exception_handlers={HTTPException: _error_response})


async def _read_body(request: Request, max_bytes: int) -> bytes:
    """Refuses a body past the limit by its stated length, or else as soon as that much has come."""
    problem = f"request: is over {max_bytes:,} bytes; send less, or raise --max_bytes"
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise HTTPException(413, problem)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise HTTPException(413, problem)
    except ClientDisconnect:
        raise HTTPException(400, "request: was cut off") from None
    return bytes(body)


async def _unless_abandoned(answer: Awaitable[Arrays], request: Request) -> Arrays | None:
    """Waits for the answer. If the client leaves first, its request leaves the queue."""
    answering = asyncio.ensure_future(answer)
    leaving = asyncio.ensure_future(request.receive())  # After the body, only that can come.
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        return answering.result() if answering.done() else None
    finally:
        answering.cancel()
        leaving.cancel()


async def _error_response(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = error.detail
    if error.status_code == 404:
        message = f"no such route; requests go to {MODEL_PATH}:predict"
    return JSONResponse({"error": message}, error.status_code, error.headers)
