"""`vidmill send`: one output of a camera, to a viewer, a server, a broker or ROS."""

from __future__ import annotations

import threading
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import structlog

from pipeline.config import address_of
from pipeline.daemon.logs import configure_logs
from pipeline.sinks.base import Sink
from pipeline.sinks.pump import arrivals, catch_stop_signals
from pipeline.sinks.targets import Options, open_sink, wants_every_frame
from pipeline.sources.urls import redact
from stages.core.errors import ConfigError
from vidmill import OutputError, Subscriber, WireError

_QUEUE = 64
_REPORT_S = 10.0
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("camera")
@click.argument("output")
@click.argument("url")
@click.option("--quality", type=click.IntRange(1, 100), default=85, show_default=True, help="For JPEG.")
@click.option(
    "--bitrate",
    "bitrate_mbps",
    type=click.FloatRange(0.05, 200),
    default=4.0,
    show_default=True,
    help="For H.264, in Mbit/s.",
)
@click.option("--frame-id", help="For ROS's headers; by default the camera's name.")
@click.option("--ca-file", type=_FILE, help="For mqtts://, the certificate to trust instead of the system's.")
@click.option(
    "--cert-file", type=_FILE, help="For mqtts://, this rig's certificate and key, in one PEM file."
)
@click.option("--server-key", type=_FILE, help="The daemon's .key file, for CURVE.")
@click.option("--secret-key", type=_FILE, help="This client's .key_secret file, for CURVE.")
def command(
    camera: str, output: str, url: str, server_key: Path | None, secret_key: Path | None, **options: Any
) -> None:
    """Send OUTPUT of CAMERA to URL, until Ctrl-C.

    \b
    http://127.0.0.1:8401/    serve MJPEG, to watch in a browser or VLC
    rtsp://HOST/PATH          publish H.264 to an RTSP server
    mqtt://HOST:PORT/TOPIC    publish a line of JSON for each frame; mqtts:// for TLS
    ros2:/TOPIC               publish to ROS 2
    """
    configure_logs()
    address, queue = address_of(camera), _QUEUE if wants_every_frame(url) else None
    stopping = catch_stop_signals()
    with closing(open_sink(url, camera, Options(**options))) as sink:
        structlog.get_logger().info("sending", camera=camera, output=output, url=redact(url))
        try:
            subscriber = Subscriber(
                address, output, queue=queue, server_key=server_key, secret_key=secret_key
            )
        except ValueError as error:
            raise ConfigError(error) from None
        try:
            with subscriber:
                _send(subscriber, sink, stopping)
        except (OutputError, WireError, PermissionError) as error:  # status 1, as a reload may mend it
            raise click.ClickException(str(error)) from None


def _send(subscriber: Subscriber[Any], sink: Sink, stopping: threading.Event) -> None:
    log = structlog.get_logger()
    frames = missed = 0
    report_s = time.monotonic() + _REPORT_S
    for arrived in arrivals(
        subscriber, stopping, lambda: log.warning("waiting", reason="the camera gives no frames")
    ):
        for frame in arrived:
            sink.write(frame)
            frames, missed = frames + 1, missed + frame.missed
        if not arrived:
            sink.idle()
        if time.monotonic() > report_s:
            log.info("sent", frames=frames, missed=missed, dropped=sink.dropped)
            report_s = time.monotonic() + _REPORT_S
    log.info("sent", frames=frames, missed=missed, dropped=sink.dropped)
