"""Merges the requests that wait for a signature into one call of it."""

import asyncio
import collections
import concurrent.futures
import contextlib
from typing import NamedTuple

import numpy as np

from tfseq.lite.server.padding import without_shared_padding
from tfseq.lite.server.signatures import Signature, num_rows
from tfseq.serving.padding import Arrays

_MAX_MERGED_BYTES = 1 << 16  # Of text or numbers. Larger requests gain nothing from company.


class _Waiting(NamedTuple):
    request: Arrays
    answer: "asyncio.Future[Arrays]"


class Batcher:
    """Calls one signature in a thread of its own.

    It never waits to fill a batch: a call takes the requests that came in during the call before.
    """

    def __init__(self, signature: Signature, batch_size: int) -> None:
        self._signature = signature
        self._batch_size = batch_size
        self._waiting: collections.deque[_Waiting] = collections.deque()
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, request: Arrays) -> Arrays:
        """Returns the outputs, or raises the error, that the request would get alone."""
        waiting = _Waiting(request, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await waiting.answer

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            batch = [waiting for waiting in self._take_batch() if not waiting.answer.cancelled()]
            if not batch:
                continue
            requests = [waiting.request for waiting in batch]
            results = await loop.run_in_executor(self._thread, self._results, requests)
            for waiting, result in zip(batch, results, strict=True):
                if waiting.answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    waiting.answer.set_exception(result)
                else:
                    waiting.answer.set_result(result)

    def _take_batch(self) -> list[_Waiting]:
        """Takes the oldest request, and as many later ones of its shape as fit."""
        first = self._waiting.popleft()
        batch = [first]
        rows = num_rows(first.request)
        size = _size(first.request)
        for waiting in [self._waiting.popleft() for _ in range(len(self._waiting))]:
            more_rows = rows + num_rows(waiting.request)
            fits = more_rows <= self._batch_size and _have_one_shape(first.request, waiting.request)
            if fits and size + _size(waiting.request) <= _MAX_MERGED_BYTES:
                batch.append(waiting)
                rows = more_rows
                size += _size(waiting.request)
            else:
                self._waiting.append(waiting)
        return batch

    def _results(self, requests: list[Arrays]) -> list[Arrays | Exception]:
        """If a merged call fails, its halves are tried, until only the guilty requests fail."""
        if len(requests) == 1:
            try:
                return [*self._call(requests)]
            except Exception as error:
                return [error]
        with contextlib.suppress(Exception):
            return [*self._call(requests)]
        middle = len(requests) // 2
        return self._results(requests[:middle]) + self._results(requests[middle:])

    def _call(self, requests: list[Arrays]) -> list[Arrays]:
        merged = {key: np.concatenate([each[key] for each in requests]) for key in requests[0]}
        outputs = self._signature(**merged)
        answers = []
        start = 0
        for request in requests:
            end = start + num_rows(request)
            rows = {name: array[start:end] for name, array in outputs.items()}
            answers.append(without_shared_padding(request, rows))
            start = end
        return answers


def _have_one_shape(first: Arrays, second: Arrays) -> bool:
    return all(first[key].shape[1:] == second[key].shape[1:] for key in first)


def _size(request: Arrays) -> int:
    size = 0
    for array in request.values():
        size += sum(map(len, array.flat)) if array.dtype.kind == "O" else array.nbytes
    return size
