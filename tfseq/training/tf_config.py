"""Reads the workers' addresses from TensorFlow's environment variable TF_CONFIG."""

import json
import os
import re

from tfseq.core.errors import ConfigError, show

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_JOBS = ("chief", "worker")
_HOST_AND_PORT = r"\S+:\d{1,5}"
_MAX_QUOTED = 200  # An error quotes so many characters of the variable.


def listed_workers() -> list[str]:
    """Checks TF_CONFIG, and returns its addresses with that of this worker first.

    The list is empty if the variable is not set.
    """
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        config = json.loads(text or "{}")
        if config == {}:
            return []
        cluster = dict(config["cluster"])
        addresses = _all_addresses(cluster)
        this_address = _address_of(config["task"], cluster)
    except (ValueError, KeyError, TypeError):
        problem = f"is {show(text, _MAX_QUOTED)}; write it as {_EXAMPLE}"
        raise ConfigError("TF_CONFIG", problem) from None

    unknown_jobs = [job for job in cluster if job not in _JOBS]
    if unknown_jobs:
        problem = f"has the job {unknown_jobs[0]!r}; use only 'worker' and one 'chief'"
        raise ConfigError("TF_CONFIG", problem)
    has_repeats = len(set(addresses)) < len(addresses)
    if has_repeats or len(cluster.get("chief", ())) > 1:
        raise ConfigError("TF_CONFIG", "lists an address twice, or two chiefs; remove one")
    addresses.remove(this_address)
    return [this_address, *addresses]


def _all_addresses(cluster: dict[str, list[str]]) -> list[str]:
    addresses = []
    for job_addresses in cluster.values():
        addresses.extend(job_addresses)
    if not all(re.fullmatch(_HOST_AND_PORT, address) for address in addresses):
        raise ValueError("an address is not HOST:PORT")
    return addresses


def _address_of(task: dict, cluster: dict[str, list[str]]) -> str:
    job_addresses = cluster[task["type"]]
    if task["index"] not in range(len(job_addresses)):
        raise ValueError("the job has no task with this index")
    return job_addresses[int(task["index"])]
