"""Cameras, and what this user may open. No device is opened, so a running service is not disturbed."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from pipeline.doctor.board import l4t_release, read_line
from pipeline.doctor.finding import Finding
from pipeline.sources.gst_child import LAUNCHER

_GPU_NODES = ("nvmap", "nvhost-gpu", "nvgpu/igpu0/ctrl", "nvidiactl", "nvidia0")
_ELEMENT_PACKAGES = {"videoconvert": "gstreamer1.0-plugins-base"}
_JETSON_ELEMENT_PACKAGES = dict.fromkeys(("nvarguscamerasrc", "nvvidconv"), "nvidia-l4t-gstreamer")
_INSPECT_S = 30
_ENOUGH_SHARED_MB = 256


def check_cameras(root: Path) -> Iterator[Finding]:
    stable = {link.resolve().name: link for link in sorted(root.glob("dev/v4l/by-id/*"))}
    nodes = sorted(root.glob("sys/class/video4linux/video*"), key=lambda node: (len(node.name), node.name))
    # A USB camera's later nodes carry only metadata.
    cameras = [node for node in nodes if read_line(node / "index") in ("0", "")]
    sensors = 0
    for node in cameras:
        name, device = read_line(node / "name"), root / "dev" / node.name
        if name.startswith("vi-output"):
            uri, sensors = f"csi://{sensors}", sensors + 1
        else:
            uri = f"/{stable.get(node.name, device).relative_to(root)}"
        yield Finding("ok", "camera", f'{name}: uri = "{uri}"')
        yield from _refused(device, os.R_OK | os.W_OK)
    if not cameras:
        mend = "plug in a USB camera, or select a CSI one with jetson-io.py; files and streams need neither"
        yield Finding("warn", "camera", "none found", mend)
    if sensors and not (root / "tmp/argus_socket").exists():
        yield Finding("fail", "Argus", "its socket is missing", "sudo systemctl restart nvargus-daemon")


def check_gstreamer(root: Path) -> Iterator[Finding]:
    if not shutil.which(LAUNCHER):
        detail = "not installed, which csi:// and gst: sources need"
        yield Finding("warn", "GStreamer", detail, "sudo apt install gstreamer1.0-tools")
        return
    packages = _ELEMENT_PACKAGES | (_JETSON_ELEMENT_PACKAGES if l4t_release(root) else {})
    for element, package in packages.items():
        if _has_element(element):
            yield Finding("ok", "GStreamer", f"has {element}")
        else:
            yield Finding("warn", "GStreamer", f"lacks {element}", f"sudo apt install {package}")


def check_permissions(root: Path) -> Iterator[Finding]:
    refused = [found for node in _GPU_NODES for found in _refused(root / "dev" / node, os.R_OK | os.W_OK)]
    # Only subscribers and `vidmill status` need the service's sockets.
    refused += [found._replace(status="warn") for found in _refused(root / "run/vidmill", os.R_OK | os.X_OK)]
    yield from refused or [Finding("ok", "permissions", "no GPU device or socket is closed to this user")]
    shared = root / "dev/shm"
    free_mb = shutil.disk_usage(shared).free >> 20 if shared.is_dir() else 0
    if free_mb < _ENOUGH_SHARED_MB:
        mend = "sudo mount -o remount,size=1G /dev/shm, or give the container --shm-size=1g"
        yield Finding("warn", "shared memory", f"only {free_mb} MB free in /dev/shm", mend)
    else:
        yield Finding("ok", "shared memory", f"{free_mb} MB free in /dev/shm")


def _refused(path: Path, mode: int) -> Iterator[Finding]:
    if os.path.exists(path) and not os.access(path, mode):
        try:
            group = path.group()
        except KeyError:  # a container lacks the name of the host's group
            group = str(path.stat().st_gid)
        mend = f"sudo usermod -aG {group} $USER, then log in again"
        yield Finding("fail", "permissions", f"this user cannot open {path}", mend)


def _has_element(name: str) -> bool:
    try:
        command = ["gst-inspect-1.0", "--exists", name]
        return subprocess.run(command, capture_output=True, timeout=_INSPECT_S).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False
