"""`vidmill doctor`."""

from __future__ import annotations

import itertools
from pathlib import Path

import click

from pipeline.doctor import board, devices, gpu

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
def command() -> None:
    """Check the board, GPU, kernels, cameras and permissions. Exits 1 if anything fails."""
    root = Path("/")
    findings = itertools.chain(
        board.check_board(root),
        board.check_versions(),
        devices.check_cameras(root),
        devices.check_gstreamer(root),
        devices.check_permissions(root),
        gpu.check_gpu(),
    )
    failures = 0
    for status, topic, detail, mend in findings:
        click.echo(f"{click.style(status.ljust(4), _COLOURS[status])}  {topic:<14} {detail}")
        if mend:
            click.echo(f"{'':<21}mend: {mend}")
        failures += status == "fail"
    if failures:
        raise click.ClickException(f"{failures} of the checks failed; each has its mend above")
