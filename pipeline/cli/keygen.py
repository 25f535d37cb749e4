"""`vidmill keygen`: make a CURVE key pair."""

from __future__ import annotations

import os
from pathlib import Path

import click
from zmq.auth import create_certificates


@click.command()
@click.argument("name", type=click.Path(path_type=Path))
def command(name: Path) -> None:
    """Make NAME.key, to hand out, and NAME.key_secret, to keep.

    Make one pair for the daemon and one for each client.
    """
    if name.is_dir():
        raise click.ClickException(f"{name} is a folder; give the keys a name, such as {name / 'rig'}")
    for path in (f"{name}.key", f"{name}.key_secret"):
        if os.path.lexists(path):
            raise click.ClickException(f"{path} exists; choose another name, or remove it first")
    umask = os.umask(0o077)
    try:
        public, secret = create_certificates(name.parent, name.name)
        os.chmod(public, 0o666 & ~umask)
    except OSError as error:
        raise click.ClickException(f"cannot write {error.filename}: {error.strerror}") from None
    finally:
        os.umask(umask)
    click.echo(f"public key: {public}\nsecret key: {secret}")
