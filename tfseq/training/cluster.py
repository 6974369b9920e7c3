"""Joins the processes of a run on several machines, and lets them agree on what to do next."""

import contextlib
import faulthandler
import json
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, RunError, WorkerLost
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Tensor

_GRACE_SECONDS = 10  # TensorFlow gets so long to report a timeout itself.
_CONNECT_SECONDS = 2  # One attempt to reach another worker may take so long.
_RETRY_SECONDS = 0.1
_MAX_QUOTED = 200  # An error quotes so many characters of TensorFlow's message.
_STDERR = 2  # faulthandler needs a file descriptor, which a replaced `sys.stderr` may lack.

# An exchange fails with one of these when another worker is gone.
_CONNECTION_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


def join_workers(addresses: list[str], timeout: float, nccl: bool) -> tf.distribute.Strategy:
    """Returns the strategy that spans all workers.

    Args:
        addresses: Each worker's "HOST:PORT", with that of this worker first.
        timeout: The seconds to wait for the others, now and in every later exchange.
        nccl: Whether to exchange through NVIDIA's NCCL, and not through TensorFlow's ring.
    """
    log.info("waiting up to %g s for the workers at %s", timeout, ", ".join(addresses[1:]))
    _wait_for_ports(addresses, timeout)
    implementations = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        timeout_seconds=timeout,
        implementation=implementations.NCCL if nccl else implementations.AUTO,
    )
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    # If a worker dies just now, TensorFlow waits for ever, and holds the interpreter's lock.
    # Only faulthandler's timer can then end this process.
    faulthandler.dump_traceback_later(timeout + _GRACE_SECONDS, exit=True, file=_STDERR)
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except tf.errors.OpError as error:
        reason = error.message.splitlines()[0][:_MAX_QUOTED]
        raise WorkerLost(f"cannot join the workers ({reason}); start all of them again") from None
    finally:
        faulthandler.cancel_dump_traceback_later()
    if threading.current_thread() is threading.main_thread():
        # TensorFlow has put in a handler of its own, which would ignore the signal.
        signal.signal(signal.SIGTERM, sigterm_handler)
    return strategy


def _wait_for_ports(addresses: list[str], timeout: float) -> None:
    """Holds this worker's port open until those of all other workers are open too.

    Another worker's port is open while that worker waits here, and again once its TensorFlow runs.
    """
    this_worker, *missing = [_host_and_port(address) for address in addresses]
    _, this_port = this_worker
    deadline = time.monotonic() + timeout
    with _listen(this_port):
        while True:
            missing = [worker for worker in missing if not _accepts_connections(worker)]
            if not missing:
                return
            if time.monotonic() > deadline:
                names = ", ".join(f"{host}:{port}" for host, port in missing)
                fix = "check TF_CONFIG and that worker's log, or raise worker_timeout"
                raise RunError(f"no worker started at {names} within {timeout:g} s; {fix}")
            time.sleep(_RETRY_SECONDS)


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)  # An IPv6 host stands in brackets.


def _listen(port: int) -> socket.socket:
    try:
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", port))
    except (OSError, OverflowError) as error:
        problem = f"cannot use port {port} ({error}); choose another"
        raise ConfigError("TF_CONFIG", problem) from None


def _accepts_connections(worker: tuple[str, int]) -> bool:
    try:
        with socket.create_connection(worker, timeout=_CONNECT_SECONDS):
            return True
    except (OSError, ValueError):
        return False


def is_cluster(strategy: tf.distribute.Strategy) -> bool:
    """Says whether the strategy spans several processes."""
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


class Workers:
    """All processes of a run, which may be just one.

    Each method waits for the other workers, so all must call the same methods in the same order.

    Attributes:
        is_chief: Whether this process is the one that writes the run directory.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.is_chief: bool = strategy.extended.should_checkpoint
        self._is_alone = not is_cluster(strategy)

        def gather(numbers: Tensor) -> Tensor:
            one_row_each = strategy.run(lambda: numbers[None])
            return strategy.gather(one_row_each, axis=0)

        self._gather = traced(gather, tf.TensorSpec([None], tf.int64))

    def wait_for_all(self) -> None:
        """Returns once every worker has come this far."""
        self.largest(0)

    def largest(self, number: int) -> int:
        """Returns the largest number that any worker passes."""
        if self._is_alone:
            return number
        return int(self._exchange([number]).max())

    def differ(self, checksum: Callable[[], int]) -> bool:
        """Says whether the workers' checksums differ. A process that is alone computes none."""
        if self._is_alone:
            return False
        checksums = self._exchange([checksum()])
        return len(np.unique(checksums)) > 1

    def check_same(self, facts: Mapping[str, Any]) -> None:
        """Refuses to go on unless all workers have the same JSON data for each name."""
        if self._is_alone:
            return
        digests = [derive_seed(json.dumps(fact, sort_keys=True)) for fact in facts.values()]
        all_digests = self._exchange(digests)
        for index, name in enumerate(facts):
            if len(np.unique(all_digests[:, index])) > 1:
                with contextlib.suppress(tf.errors.OpError):
                    self.wait_for_all()  # Leaving at once could cut off another worker's answer.
                fix = "give all the same command, the same files and one shared `model` folder"
                raise ConfigError("TF_CONFIG", f"the workers differ in their {name}; {fix}")

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Turns TensorFlow's error for a failed exchange into WorkerLost."""
        try:
            yield
        except tf.errors.OpError as error:
            # TensorFlow has no class for a failed collective op, and names it only in the message.
            is_collective = "collective" in error.message.lower()
            is_from_exchange = is_collective or isinstance(error, _CONNECTION_ERRORS)
            if self._is_alone or not is_from_exchange:
                raise
            if isinstance(error, tf.errors.DeadlineExceededError):
                problem = "another worker did not answer within worker_timeout"
            else:
                problem = "another worker has failed or stopped"
            raise WorkerLost(f"{problem}; start all of them again to resume") from None

    def _exchange(self, numbers: list[int]) -> np.ndarray:
        """Takes this worker's N numbers, and returns those of all as int64 [replicas, N]."""
        return self._gather(tf.constant(numbers, tf.int64)).numpy()
