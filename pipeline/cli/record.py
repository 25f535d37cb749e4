"""`vidmill record`: every frame of some outputs into a file, or each event into a file of its own."""

from __future__ import annotations

import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pipeline.config import address_of
from pipeline.sinks.event_folder import EventFolder
from pipeline.sinks.pump import arrivals, catch_stop_signals
from pipeline.sinks.recording import RecordingWriter
from stages.core.errors import ConfigError
from vidmill import Frame, OutputError, Subscriber

_ONLY_WITH_WHEN = ("before", "after", "mp4", "memory", "limit")
_SPAN = click.FloatRange(0, 3600)
_say = partial(click.echo, err=True)


@click.command()
@click.argument("camera")
@click.argument("outputs", metavar="[OUTPUT]...", nargs=-1)
@click.option(
    "-o",
    "--out",
    "path",
    type=click.Path(path_type=Path),
    required=True,
    help="The .mcap file to write; with --when, a folder.",
)
@click.option("--frames", type=click.IntRange(min=1), help="Stop after this many frames.")
@click.option(
    "--seconds", type=click.FloatRange(min=0, min_open=True), help="Stop this long after the first frame."
)
@click.option(
    "--queue",
    type=click.IntRange(1, 1000),
    default=32,
    show_default=True,
    help="Frames that may wait for the disk.",
)
@click.option("--force", is_flag=True, help="Overwrite the file if it exists.")
@click.option(
    "--when", metavar="STAGE", help="Keep only the spells in which this table has rows, a file for each."
)
@click.option("--before", type=_SPAN, default=2.0, show_default=True, help="Seconds to keep before a spell.")
@click.option("--after", type=_SPAN, default=2.0, show_default=True, help="Seconds to keep after a spell.")
@click.option("--mp4", is_flag=True, help="Keep each spell as H.264 video, which is lossy and small.")
@click.option(
    "--memory",
    type=click.FloatRange(0.01, 1e6),
    default=512,
    show_default=True,
    help="MB for the frames held.",
)
@click.option(
    "--limit",
    type=click.FloatRange(0.01, 1e9),
    default=10_000,
    show_default=True,
    help="MB for the folder's events.",
)
@click.option("--server-key", type=click.Path(dir_okay=False), help="The daemon's .key file, for CURVE.")
@click.option("--secret-key", type=click.Path(dir_okay=False), help="Your .key_secret file, for CURVE.")
def command(
    camera: str,
    outputs: tuple[str, ...],
    path: Path,
    frames: int | None,
    seconds: float | None,
    force: bool,
    when: str | None,
    **options: Any,
) -> None:
    """Record each OUTPUT (by default the source) of CAMERA losslessly, until Ctrl-C.

    CAMERA is a name, an endpoint or a config file.
    """
    spells = {key: options.pop(key) for key in _ONLY_WITH_WHEN}
    names = list(dict.fromkeys([*(outputs or ["source"]), *([when] if when else [])]))
    if when:
        record = _event_recorder(when, names, path, **spells)
    else:
        _check_file(path, force)
        record = partial(_record, path=path, force=force)
    address, stopping = address_of(camera), catch_stop_signals()
    try:
        with Subscriber(address, names if names[1:] else names[0], **options) as subscriber:
            record(_limited(subscriber, stopping, frames, seconds or math.inf))
    except ConfigError:
        raise
    except (OutputError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:  # with no errno, it is the daemon's refusal of a key
        problem = f"cannot write {path}: {error.strerror}" if error.errno else str(error)
        raise click.ClickException(problem) from None


def _check_file(path: Path, force: bool) -> None:
    for key in _ONLY_WITH_WHEN:
        if click.get_current_context().get_parameter_source(key) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--{key} goes with --when STAGE")
    if path.suffix.lower() != ".mcap" or path.is_dir():
        raise click.UsageError(f"a recording is an MCAP file; name it {path.stem}.mcap")
    if os.path.lexists(path) and not force:
        raise click.ClickException(f"{path} exists; choose another name, or overwrite it with --force")
    if not os.access(path.parent, os.W_OK):
        raise click.ClickException(f"cannot write {path}: its folder is missing or read-only")


def _limited(
    subscriber: Subscriber[Any], stopping: threading.Event, count: int | None, seconds: float
) -> Iterator[list[Frame]]:
    end_s, seen = math.inf, 0
    for arrived in arrivals(
        subscriber, stopping, lambda: _say("Waiting for frames: are the daemon and its camera running?")
    ):
        if arrived:
            end_s, seen = min(end_s, time.monotonic() + seconds), seen + 1
        yield arrived
        if seen == count or time.monotonic() >= end_s:
            return


def _record(arrived: Iterator[list[Frame]], path: Path, force: bool) -> None:
    moments = filter(None, arrived)
    first = next(moments, None)  # until there is something to keep, the file is left alone
    if first is None:
        raise click.ClickException("no frame arrived, so nothing was recorded")
    with path.open("wb" if force else "xb") as file:
        writer, run_id = RecordingWriter(file, first), first[0].run_id
        _say(f"Recording {', '.join(frame.output for frame in first)} of {first[0].camera} to {path}")
        try:
            for moment in itertools.chain([first], moments):
                for frame in moment:
                    writer.write(frame)
                if (header := writer.last[frame.output]).gap:
                    lost = "the source was lost" if frame.run_id == run_id else "the daemon restarted"
                    cause = f"{header.missed} missed" if header.missed else lost
                    _say(f"Gap before frame {writer.frames - 1}: {cause}")
                run_id = frame.run_id
            writer.close()
        finally:
            gaps = f"{writer.gaps} gaps ({writer.missed} frames missed)" if writer.gaps else "no gaps"
            click.echo(f"{path}: {writer.frames} frames, {gaps}")


def _event_recorder(
    when: str,
    names: list[str],
    path: Path,
    before: float,
    after: float,
    mp4: bool,
    memory: float,
    limit: float,
) -> Callable[[Iterator[list[Frame]]], None]:
    from pipeline.sinks.events import Events, Trigger  # PyAV is slow to import, and only this needs it

    if mp4 and len(names) > 2:
        raise click.UsageError("an MP4 holds one picture; name one output")

    def record(arrived: Iterator[list[Frame]]) -> None:
        trigger, folder = (
            Trigger(when, before, after, round(memory * 1e6)),
            EventFolder(path, round(limit * 1e6)),
        )
        _say(f"Recording to {path} whenever {when} has rows")
        with closing(Events(trigger, names, folder, mp4, click.echo)) as events:
            for moment in arrived:
                for frame in moment:
                    events.write(frame)
                if not moment:
                    events.idle()

    return record
