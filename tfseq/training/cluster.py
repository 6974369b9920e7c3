"""Joins the workers that TF_CONFIG lists, and lets them agree."""

import contextlib
import faulthandler
import json
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tfseq.core.errors import ConfigError, RunError, WorkerLost, show
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.core.seeds import derive_seed

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_LOST = ("AbortedError", "CancelledError", "DeadlineExceededError", "UnavailableError")


def listed_workers() -> list[str]:
    """Checks TF_CONFIG, and returns its addresses with this worker's first; none if it is unset."""
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        given = json.loads(text or "{}")
        if given == {}:
            return []
        cluster, task = dict(given["cluster"]), given["task"]
        addresses = [address for job in cluster.values() for address in job]
        well_formed = all(re.fullmatch(r"\S+:\d{1,5}", address) for address in addresses)
        if not well_formed or task["index"] not in range(len(cluster[task["type"]])):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise ConfigError("TF_CONFIG", f"is {show(text, 200)}; write it as {_EXAMPLE}") from None
    for job in cluster.keys() - {"chief", "worker"}:
        raise ConfigError("TF_CONFIG", f"has the job {job!r}; use only 'worker' and one 'chief'")
    if len(set(addresses)) < len(addresses) or len(cluster.get("chief", ())) > 1:
        raise ConfigError("TF_CONFIG", "lists an address twice, or two chiefs; remove one")
    own = cluster[task["type"]][int(task["index"])]
    return [own, *(address for address in addresses if address != own)]


def join_workers(addresses: list[str], timeout: float, nccl: bool) -> tf.distribute.Strategy:
    """Waits up to `timeout` seconds for all workers, now and in every later exchange."""
    log.info("waiting up to %g s for the workers at %s", timeout, ", ".join(addresses[1:]))
    _wait_for_ports(addresses, timeout)
    ways = tf.distribute.experimental.CommunicationImplementation
    way = ways.NCCL if nccl else ways.AUTO  # That is the ring.
    options = tf.distribute.experimental.CommunicationOptions(0, timeout, way)
    handler = signal.getsignal(signal.SIGTERM)
    # If a worker dies just now, TensorFlow waits for ever, and holds the interpreter's lock.
    faulthandler.dump_traceback_later(timeout + 10, exit=True, file=2)
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except tf.errors.OpError as error:
        reason = error.message.splitlines()[0][:200]
        raise WorkerLost(f"cannot join the workers ({reason}); start all of them again") from None
    finally:
        faulthandler.cancel_dump_traceback_later()
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)  # TensorFlow has taken it, and would ignore it.
    return strategy


def _wait_for_ports(addresses: list[str], timeout: float) -> None:
    """Holds this worker's port open until all others are, by this function or by TensorFlow."""
    parts = (address.rpartition(":") for address in addresses)
    own, *missing = [(host.strip("[]"), int(port)) for host, _, port in parts]
    both, deadline = socket.has_dualstack_ipv6(), time.monotonic() + timeout
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        listener = socket.create_server(("", own[1]), family=family, dualstack_ipv6=both)
    except (OSError, OverflowError) as error:
        problem = f"cannot use port {own[1]} ({error}); choose another"
        raise ConfigError("TF_CONFIG", problem) from None
    with listener:
        while missing := [address for address in missing if not _accepts(address)]:
            if time.monotonic() > deadline:
                names = ", ".join(f"{host}:{port}" for host, port in missing)
                fix = "check TF_CONFIG and that worker's log, or raise worker_timeout"
                raise RunError(f"no worker started at {names} within {timeout:g} s; {fix}")
            time.sleep(0.1)


def _accepts(address: tuple[str, int]) -> bool:
    try:
        with socket.create_connection(address, timeout=2):
            return True
    except (OSError, ValueError):
        return False


def is_cluster(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


class Workers:
    """All processes of a run, which may be just one. Each must call the methods in step."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.is_chief: bool = strategy.extended.should_checkpoint
        numbers = tf.TensorSpec([None], tf.int64)
        self._gather = traced(lambda x: strategy.gather(strategy.run(lambda: x[None]), 0), numbers)

    def largest(self, number: int) -> int:
        """Returns the largest number that any worker passes."""
        return int(self._exchange([number]).max()) if is_cluster(self._strategy) else number

    def differ(self, number: Callable[[], int]) -> bool:
        """Whether the workers' numbers differ. A process that is alone does not compute it."""
        return is_cluster(self._strategy) and len(set(self._exchange([number()]).flat)) > 1

    def check_same(self, facts: Mapping[str, Any]) -> None:
        """Refuses to go on unless all workers have the same JSON data for each name."""
        if not is_cluster(self._strategy):
            return
        texts = (json.dumps(x, sort_keys=True) for x in facts.values())
        digests = self._exchange(list(map(derive_seed, texts)))
        for name, column in zip(facts, digests.T, strict=True):
            if len(set(column)) > 1:
                with contextlib.suppress(tf.errors.OpError):
                    self._exchange([0])  # Leaving at once could cut off another worker's answer.
                fix = "give all the same command, the same files and one shared `model` folder"
                raise ConfigError("TF_CONFIG", f"the workers differ in their {name}; {fix}")

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Turns the failure of an exchange into one line."""
        try:
            yield
        except tf.errors.OpError as error:
            lost = type(error).__name__ in _LOST or "ollective" in error.message
            if not lost or not is_cluster(self._strategy):
                raise
            late = isinstance(error, tf.errors.DeadlineExceededError)
            what = "did not answer within worker_timeout" if late else "has failed or stopped"
            raise WorkerLost(f"another worker {what}; start all of them again to resume") from None

    def _exchange(self, numbers: list[int]) -> Any:
        return self._gather(tf.constant(numbers, tf.int64)).numpy()
