"""The log: one JSON object a line on standard error, or readable text on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TextIO

import structlog
from structlog.processors import JSONRenderer
from structlog.typing import EventDict, Processor, WrappedLogger


def configure_logs(stream: TextIO | None = None) -> None:
    renderers: list[Processor]
    if sys.stderr.isatty():
        renderers = [_with_table(structlog.dev.ConsoleRenderer())]
    else:
        renderers = [structlog.processors.format_exc_info, _event_first, JSONRenderer(ensure_ascii=False)]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderers,
        ],
        logger_factory=structlog.WriteLoggerFactory(stream or sys.stderr),
    )


def latency_table(stages: Mapping[str, Mapping[str, float]]) -> str:
    """The rows of a latency report, in columns."""
    width = max(map(len, ["stage", *stages]))
    lines = [f"  {'stage':<{width}}   p50 ms   p99 ms   max ms"]
    for name, row in stages.items():
        lines.append(f"  {name:<{width}} {row['p50_ms']:8.3f} {row['p99_ms']:8.3f} {row['max_ms']:8.3f}")
    return "\n".join(lines)


def _event_first(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    return {"event": event["event"], **event}


def _with_table(render: Processor) -> Processor:
    def render_with_table(logger: WrappedLogger, level: str, event: EventDict) -> str:
        stages = event.pop("stages") if event["event"] == "latency" else None
        line = str(render(logger, level, event))
        return f"{line}\n{latency_table(stages)}" if stages else line

    return render_with_table
