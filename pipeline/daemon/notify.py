"""systemd's notify protocol. Outside systemd it does nothing."""

from __future__ import annotations

import os
import socket

import structlog


def notify(**fields: object) -> None:
    """Send `NAME=value` lines as one datagram to $NOTIFY_SOCKET."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    message = "\n".join(f"{name}={value}" for name, value in fields.items())
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(0.5)
            sender.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)
    except OSError as error:
        structlog.get_logger().warning("notify_failed", reason=str(error))


def watchdog_period_s() -> float | None:
    """How often to feed the watchdog: four times in its interval, so that a late feed is not fatal."""
    interval_us = os.environ.get("WATCHDOG_USEC")
    mine = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(interval_us) / 4e6 if interval_us and mine else None
