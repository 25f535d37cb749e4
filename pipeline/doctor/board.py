"""The board and the software on it. `root` is where the file system starts."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from pipeline.doctor.finding import Finding

_PACKAGES = (
    *("vidmill", "numpy", "numba", "numba-cuda", "cuda-bindings"),
    *("opencv-contrib-python-headless", "av", "pyzmq"),
)
_OLDEST_L4T = (36, 4)


def l4t_release(root: Path) -> tuple[int, int] | None:
    """The version of Jetson Linux, or None on any other machine."""
    found = re.match(r"# R(\d+) .*REVISION: (\d+)", read_line(root / "etc/nv_tegra_release"))
    return (int(found[1]), int(found[2])) if found else None


def read_line(path: Path) -> str:
    """The first line of a system file, or nothing if it cannot be read."""
    try:
        return path.read_text(errors="replace").partition("\n")[0].strip("\0 ")
    except OSError:
        return ""


def check_board(root: Path) -> Iterator[Finding]:
    release = l4t_release(root)
    if release is None:
        yield Finding("ok", "board", f"{platform.machine()} {platform.system()}, not a Jetson")
        return
    yield Finding("ok", "board", read_line(root / "proc/device-tree/model") or "a Jetson")
    linux = "Jetson Linux {}.{}".format(*release)
    if release < _OLDEST_L4T:
        mend = "flash JetPack 6.1 or later, which needs an Orin or later; or use --backend cpu"
        yield Finding("fail", "JetPack", f"{linux} is older than JetPack 6.1", mend)
        return
    jetpack, cuda = (6, 12) if release[0] == _OLDEST_L4T[0] else (7, 13)
    yield Finding("ok", "JetPack", f"{jetpack} ({linux})")
    toolkit = root / "usr/local/cuda"
    if (toolkit / "nvvm").is_dir():
        yield Finding("ok", "CUDA toolkit", toolkit.resolve().name)
    else:
        yield Finding(
            "fail", "CUDA toolkit", f"{toolkit}/nvvm is missing", "sudo apt install nvidia-cuda-dev"
        )
    bindings = _version("cuda-bindings")
    if bindings and not bindings.startswith(f"{cuda}."):
        mend = f"pip install -r deploy/systemd/jetpack{jetpack}.txt"
        yield Finding("fail", "CUDA bindings", f"{bindings} does not match CUDA {cuda}", mend)


def check_versions() -> Iterator[Finding]:
    yield Finding("ok", "Python", platform.python_version())
    versions = {name: _version(name) for name in _PACKAGES}
    yield Finding("ok", "packages", ", ".join(f"{name} {found}" for name, found in versions.items() if found))
    if missing := [name for name, found in versions.items() if not found]:
        yield Finding(
            "warn", "packages", f"not installed: {', '.join(missing)}", "run pip install . in the checkout"
        )


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
