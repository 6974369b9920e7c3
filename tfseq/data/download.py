"""Downloads a file whose content is known in advance."""

import hashlib
import http.client
import logging
import urllib.request
from pathlib import Path

from tqdm import tqdm

from tfseq.atomic import atomic_write

log = logging.getLogger(__name__)


class DownloadError(Exception):
    """The file could not be fetched, or is not the expected one."""


def download(url: str, target: Path, sha256: str, size: int, timeout: float = 20) -> None:
    """Saves `url` as `target`, which appears only if its checksum is right.

    `timeout` is how many seconds the server may stay silent.
    """
    log.info("downloading %s to %s", url, target)
    digest, received = hashlib.sha256(), 0
    try:
        with urllib.request.urlopen(url, timeout=timeout) as response:
            target.parent.mkdir(parents=True, exist_ok=True)
            bar = tqdm(total=size, unit="B", unit_scale=True, desc=target.name, disable=None)
            with atomic_write(target) as file, bar:
                while received <= size and (block := response.read(1 << 16)):
                    file.write(block)
                    digest.update(block)
                    received += len(block)
                    bar.update(len(block))
                if digest.hexdigest() != sha256:
                    raise DownloadError(f"wrong checksum after {received:,} of {size:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        raise DownloadError(str(getattr(error, "reason", None) or error)) from None
