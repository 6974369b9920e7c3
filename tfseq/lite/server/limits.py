"""The limits on one request, which bound the memory and the time that it can take."""

import dataclasses
from collections.abc import Mapping

from tfseq.core.errors import DataError
from tfseq.lite.server.signatures import Signature, num_rows
from tfseq.serving.padding import Arrays

_JSON_BYTES_PER_FLOAT = 16


@dataclasses.dataclass(frozen=True)
class Limits:
    """The flags of `tfseq-serve` with these names."""

    max_rows: int
    max_bytes: int
    max_symbols: int
    batch_size: int

    def check_work(self, name: str, request: Arrays, signatures: Mapping[str, Signature]) -> None:
        """Refuses a small request that asks for a huge answer."""
        rows = num_rows(request)
        if "text" in request:  # An answer's lists are padded to its longest row.
            padded_size = rows * max(map(len, request["text"]))
            if padded_size > self.max_bytes:
                problem = f"its rows times its longest text are {padded_size:,} bytes"
                fix = "send long texts by themselves, or raise --max_bytes"
                raise DataError("request", f"{problem}, over {self.max_bytes:,}; {fix}")
        if name == "sample" and "length" in request:
            symbols = int(request["length"].clip(0).sum(dtype="int64"))
            if symbols > self.max_symbols:
                problem = f"asks for {symbols:,} symbols, over {self.max_symbols:,}"
                raise DataError("request", f"{problem}; ask for fewer, or raise --max_symbols")
        if name in ("start", "step"):  # The state that they return must fit into the next request.
            width = signatures["step"].inputs["state"].shape[1] or 0
            state_size = rows * width * _JSON_BYTES_PER_FLOAT
            if state_size > self.max_bytes:
                problem = f"its state takes up to {state_size:,} bytes, over {self.max_bytes:,}"
                raise DataError("request", f"{problem}; use `sample`, or raise --max_bytes")
