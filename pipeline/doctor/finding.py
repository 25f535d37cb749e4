"""One line of the doctor's report."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    status: Literal["ok", "warn", "fail"]  # only `fail` keeps the service from running
    topic: str
    detail: str
    mend: str = ""
