import os
import re
import socket
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest

from pipeline.publish import Stamp
from stages.core.formats import Dynamic, Picture, Table, Value
from tests.harness import wait_until
from tests.pipeline.publish.stepper import (
    FORMATS,
    WAIT_S,
    Stepper,
    is_whole,
    noise,
    python,
    result_of,
    stepper_process,
)
from vidmill import OutputError, Subscriber
from vidmill.endpoints import ipc_path, ring_path


def next_where(subscriber, condition):
    return wait_until(lambda: condition(frame := subscriber.recv(WAIT_S)) and frame)


@pytest.mark.parametrize("name", FORMATS)
def test_recv_gives_the_callers_own_frame(endpoint, name):
    with Stepper(endpoint) as pub, Subscriber(endpoint, name) as sub:
        pub.join(sub, name)
        pub.seq = 5
        pub.step()
        frame = sub.recv(WAIT_S)
        for _ in range(200):
            pub.step()
    assert (frame.image.shape, frame.image.dtype) == (FORMATS[name].shape, FORMATS[name].array_dtype)
    assert (frame.camera, frame.output, frame.run_id, frame.seq) == ("front", name, pub.run_id, 5)
    assert (frame.space, frame.stage_ms, frame.missed) == (FORMATS[name].space, {"hsv": 0.25}, 0)
    assert frame.table is None and frame.captured_ns <= time.time_ns()
    assert is_whole(frame) and frame.image.flags.writeable and frame.image.flags.aligned


def test_a_slow_reader_gets_the_newest_frame_once_and_counts_the_rest(endpoint):
    with Stepper(endpoint) as pub, pub.join(Subscriber(endpoint)) as sub:
        pub.step()
        assert sub.recv(WAIT_S).output == "mask"
        for _ in range(3000):  # more than any queue of notices holds
            pub.step()
        frame = sub.recv(WAIT_S)
        assert (frame.seq, frame.missed) == (3000, 2999)
        with pytest.raises(TimeoutError, match="no new frame"):
            sub.recv(0.05)


def test_only_a_client_that_asks_is_roused_and_that_gives_it_no_frame(ipc):
    with Stepper(ipc) as pub, pub.join(Subscriber(ipc)) as first, ExitStack() as stack:
        pub.step()
        assert first.recv(WAIT_S).seq == 0
        (channel,) = first._channels.values()
        plain, asking = (stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(2))
        for client in (plain, asking):
            client.settimeout(WAIT_S)
            client.connect(str(ring_path(ipc_path(ipc))))
            client.send(channel._topic)
            assert [client.recv(1), client.recv(1)] == [b"\2", b"\1"]
        asking.send(b"\0")
        late = stack.enter_context(pub.join(Subscriber(ipc), count=2))  # to which frame 0 is old
        reservation, deadline_s = pub.reserve(["mask"]), time.monotonic() + 0.5
        while time.monotonic() < deadline_s:
            pub.rouse(reservation)
            for subscriber in (first, late):
                with pytest.raises(TimeoutError):
                    subscriber.recv(0.02)
        pub.finish(reservation)
        assert first.recv(WAIT_S).seq == late.recv(WAIT_S).seq == 1
        assert plain.recv(4096) == b"\1" and re.fullmatch(b"\0+\1", asking.recv(4096))


def test_a_call_that_timed_out_leaves_no_stale_frame_behind(endpoint):
    with Stepper(endpoint) as pub, pub.join(Subscriber(endpoint)) as sub:
        with pytest.raises(TimeoutError):
            sub.recv(0.3)
        pub.step()
        (channel,) = sub._channels.values()
        assert channel._borrower or channel._link.socket.poll(WAIT_S * 1000)
        for _ in range(20):
            pub.step()
        assert sub.recv(WAIT_S).seq == 20


def test_polling_with_no_timeout_gets_frames(endpoint):
    def poll():
        try:
            return sub.recv(0)
        except TimeoutError:
            return None

    with Stepper(endpoint) as pub, pub.running(), Subscriber(endpoint) as sub:
        assert wait_until(poll).seq < wait_until(poll).seq


def test_a_newcomer_gets_no_frame_from_before_it_came(endpoint):
    with Stepper(endpoint) as pub, pub.join(Subscriber(endpoint)) as first:
        pub.step()
        first.recv(WAIT_S)
        with pub.join(Subscriber(endpoint), count=2) as second, pytest.raises(TimeoutError):
            second.recv(0.2)


def test_a_queue_gives_every_frame_and_shows_gaps(endpoint):
    with Stepper(endpoint) as pub, pub.join(Subscriber(endpoint, queue=50)) as sub:
        for seq in (0, 1, 2, 7):
            pub.seq = seq
            pub.step()
        frames = list(islice(sub, 4))
    assert [(frame.seq, frame.missed) for frame in frames] == [(0, 0), (1, 0), (2, 0), (7, 4)]
    assert all(map(is_whole, frames))


def send_rows(pub, count):
    """A table whose every row is its seq."""
    rows = np.full(count, pub.seq, [("n", "<i8")])
    pub.send("rows", Value(rows, Table(rows.dtype, count, "rows"), count), Stamp(pub.seq, 0, 0), {})
    pub.seq += 1


def test_tables_wait_for_a_reader_that_pauses_even_as_their_ring_grows(endpoint):
    with Stepper(endpoint, {"rows": Dynamic()}, ["rows"]) as pub, Subscriber(endpoint, queue=1) as sub:
        pub.join(sub, "rows")
        for seq in range(3000):
            send_rows(pub, 20_000 if seq == 1500 else 500)
        assert pub.backlog_bytes
        for seq in range(3000):
            frame = sub.recv(WAIT_S)
            assert (frame.seq, frame.missed) == (seq, 0) and (frame.table["n"] == seq).all()


def test_tables_past_the_backlog_are_missed_and_cost_no_other_reader(ipc, monkeypatch):
    monkeypatch.setattr("pipeline.publish.encoder.BACKLOG_BYTES", 100_000)
    with (
        Stepper(ipc, {"rows": Dynamic()}, ["rows"]) as pub,
        Subscriber(ipc, queue=1) as stalled,
        Subscriber(ipc, queue=1) as prompt,
    ):
        pub.join(None, "rows", 2)
        for seq in range(300):
            send_rows(pub, 1000)
            assert prompt.recv(WAIT_S).seq == seq
        frames = [stalled.recv(WAIT_S)]
        while frames[-1].seq < 299:
            frames.append(stalled.recv(WAIT_S))
    assert len(frames) < 100 and len(frames) + sum(frame.missed for frame in frames) == 300


def test_a_borrowed_frame_is_shared_and_is_never_overwritten(ipc):
    with Stepper(ipc) as pub, pub.join(Subscriber(ipc)) as sub:
        reservation = pub.reserve(["mask"])
        reservation.into["mask"][:] = 0
        pub.finish(reservation)
        with sub.borrow(WAIT_S) as frame:
            assert all(pub.step() for _ in range(500))
            assert is_whole(frame) and not frame.image.flags.writeable
            reservation.into["mask"][0, 0] = 9
            assert frame.image[0, 0] == 9


@pytest.mark.parametrize("subscribers", [1, 12])
def test_borrowers_past_the_limit_get_copies_and_starve_nobody(ipc, subscribers):
    with Stepper(ipc, {"mask": Picture(1024, 1024, 1)}) as pub, ExitStack() as stack:
        subs = [stack.enter_context(Subscriber(ipc)) for _ in range(subscribers)]
        pub.join(None, count=subscribers)
        held = []
        for turn in range(12):
            assert pub.step()
            held.append(stack.enter_context(subs[turn % subscribers].borrow(WAIT_S)))
        for _ in range(30):
            in_flight = [pub.reserve(["mask"]) for _ in range(3)]
            for reservation in in_flight:
                reservation.into["mask"][:] = pub.seq % 251
                pub.finish(reservation)
        assert [frame.seq for frame in held] == list(range(12)) and all(map(is_whole, held))
        assert subs[0].recv(WAIT_S).seq == pub.seq - 1


def test_a_killed_borrowers_slot_is_used_again(ipc):
    code = f"""
import time, vidmill
with vidmill.Subscriber({ipc!r}).borrow():
    print(flush=True)
    time.sleep(600)
"""

    def slots_in_use():
        addresses = set()
        for _ in range(200):
            reservation = pub.reserve(["mask"])
            addresses.add(reservation.into["mask"].ctypes.data)
            pub.finish(reservation)
        return len(addresses)

    with Stepper(ipc) as pub, pub.join(Subscriber(ipc)), python("-c", code) as child:
        every_slot = slots_in_use()
        with pub.running():
            child.stdout.readline()
        assert slots_in_use() == every_slot - 1
        child.kill()
        child.wait()
        assert slots_in_use() == every_slot


def test_no_frame_is_torn_flat_out(ipc):
    with stepper_process(ipc, 0, 1920, 1080), Subscriber(ipc) as sub, Subscriber(ipc, queue=2) as queued:
        for _ in range(60):
            with sub.borrow(WAIT_S) as frame:
                assert is_whole(sub.recv(WAIT_S)) and is_whole(queued.recv(WAIT_S)) and is_whole(frame)


@pytest.mark.parametrize("options", [{}, {"queue": 1}])
def test_it_starts_first_and_outlives_a_kill_and_restart(endpoint, options):
    with Subscriber(endpoint, "mask", **options) as sub:
        with pytest.raises(TimeoutError, match="is the daemon running"):
            sub.recv(0.3)
        with stepper_process(endpoint):
            old = sub.recv(WAIT_S)
        with stepper_process(endpoint, width=32):
            new = next_where(sub, lambda frame: frame.run_id != old.run_id)
            assert (new.image.shape, new.missed) == ((48, 32), 0) and is_whole(new)
            assert sub.recv(WAIT_S).seq > new.seq


def test_a_dead_daemons_old_frame_is_not_given_out(ipc):
    with Subscriber(ipc) as sub:
        with Stepper(ipc) as pub:
            pub.join(sub)
            pub.step()
            sub.recv(WAIT_S)
            reservation = pub.reserve(["mask"])
            pub.publish(reservation, result_of(reservation), Stamp(1, 0, time.monotonic_ns() - 10**9))
        with pytest.raises(TimeoutError):
            sub.recv(0.1)


def test_it_follows_a_change_of_size(endpoint):
    with Stepper(endpoint) as pub, Subscriber(endpoint) as sub, pub.running():
        with sub.borrow(WAIT_S) as before:
            pub.offer({"mask": Picture(10, 20, 1)}, ["mask"])
            after = next_where(sub, lambda frame: frame.image.shape == (20, 10))
            assert is_whole(before) and is_whole(after)
        assert after.run_id == before.run_id


def test_an_unknown_output_lists_the_names_until_it_exists(endpoint):
    with (
        Stepper(endpoint, dict.fromkeys(FORMATS)) as pub,
        pub.running(),
        Subscriber(endpoint, "masks") as sub,
    ):
        for _ in range(2):
            with pytest.raises(OutputError, match="source, level, mask") as caught:
                sub.recv(WAIT_S)
        assert caught.value.names == list(FORMATS) and not pub.wanted

        def attempt():
            try:
                return sub.recv(WAIT_S)
            except OutputError:
                return None

        pub.offer(FORMATS | {"masks": FORMATS["mask"]}, ["mask"])
        assert wait_until(attempt).output == "masks"
        pub.offer(FORMATS, ["mask"])
        wait_until(lambda: attempt() is None)


@pytest.mark.parametrize("name", ["source", "mask"])
def test_png_is_exact_and_jpeg_is_opencvs(endpoint, name):
    image = noise(FORMATS[name].shape)
    lossy = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_UNCHANGED)
    with (
        Stepper(endpoint) as pub,
        pub.running(image=image),
        Subscriber(endpoint, name, encoding="png") as png,
        Subscriber(endpoint, name, encoding="jpeg", quality=60, queue=2) as jpeg,
    ):
        np.testing.assert_array_equal(png.recv(WAIT_S).image, image)
        np.testing.assert_array_equal(jpeg.recv(WAIT_S).image, lossy)


def test_an_encoding_that_cannot_hold_the_output_is_refused(ipc):
    with (
        Stepper(ipc),
        Subscriber(ipc, "level", encoding="png") as sub,
        pytest.raises(OutputError, match="float32"),
    ):
        sub.recv(WAIT_S)


def test_it_asks_for_frames_where_only_the_socket_is_shared(ipc):
    link = ipc.replace("front", "shared")
    with Stepper(ipc) as pub, pub.running():
        os.symlink(ipc.removeprefix("ipc://"), link.removeprefix("ipc://"))
        with Subscriber(link) as sub:
            assert is_whole(sub.recv(WAIT_S))


def test_a_name_finds_the_default_socket_of_a_daemon_that_starts_later(ipc, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", os.path.dirname(ipc.removeprefix("ipc://")))
    monkeypatch.setattr("vidmill.endpoints.SERVICE_FOLDER", Path(os.environ["XDG_RUNTIME_DIR"], "service"))
    with Subscriber("front") as sub:
        for where in (None, f"ipc://{os.environ['XDG_RUNTIME_DIR']}/service/front.sock"):
            with Stepper(where) as pub, pub.running():
                next_where(sub, lambda frame, run_id=pub.run_id: frame.run_id == run_id)
                assert all(channel._borrower for channel in sub._channels.values())
    assert os.stat(f"{os.environ['XDG_RUNTIME_DIR']}/vidmill").st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["/run/front.sock"], {}, "ipc:///PATH"),
        (["tcp://127.0.0.1"], {}, "cannot connect"),
        (["front", "a/b"], {}, "output's name"),
        (["front"], {"encoding": "gif"}, "raw, jpeg, png"),
        (["front"], {"quality": 0}, "1 to 100"),
        (["front"], {"queue": 0}, "1 or more"),
        (["front"], {"server_key": "a.key"}, "both"),
        (["front"], {"server_key": "absent.key", "secret_key": "b"}, "absent.key"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        Subscriber(*arguments, **options)


def test_the_client_needs_only_numpy_and_pyzmq(ipc):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["cv2", "msgspec", "numba", "pipeline", "stages", "structlog"]))
import vidmill
print(vidmill.Subscriber({ipc!r}).recv().camera)
"""
    with Stepper(ipc) as pub, pub.running(), python("-c", code) as child:
        assert child.stdout.read() == "front\n"
