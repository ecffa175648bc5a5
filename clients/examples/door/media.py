"""Frames from a camera, a stream or a file, each with the time at which it was captured.

A frame that has waited in a buffer, here or in the network, must not pass for a fresh one. So a
stream's frames are dated by its own timestamps, never by when they were read.

A source is never named in a message, since an address may hold a password.
"""

import math
import time
from contextlib import contextmanager, suppress

import av

TIMEOUT_SECONDS = 5.0
SETTLING_SECONDS = 1.0
MOST_DELAY_SECONDS = 0.3  # of a picture that is worth looking at
_JITTER_SECONDS = 0.1
_DRIFT = 0.001  # how much slower than ours a camera's clock may run
_OPTIONS = {"rtsp_transport": "tcp", "analyzeduration": "1000000", "fpsprobesize": "0"}


class LostError(Exception):
    """The source has failed."""


def is_address(source):
    return "://" in source


def is_file(source):
    return not (is_address(source) or source.isdecimal())


class StreamClock:
    """Turns a stream's timestamps into our time, by the frame that came soonest after its own."""

    def __init__(self):
        self._offset = math.inf
        self._last_arrival = 0.0
        self._settling_offset = math.inf
        self._settled_at = math.inf

    def captured(self, stamp, arrival):
        """None while frames come faster than life, as when a server first empties its buffer."""
        allowed = self._offset + _DRIFT * (arrival - self._last_arrival)
        self._offset = min(allowed, arrival - stamp)
        self._last_arrival = arrival
        if self._offset < self._settling_offset - _JITTER_SECONDS:
            self._settling_offset = self._offset
            self._settled_at = arrival + SETTLING_SECONDS
        captured = stamp + self._offset
        return captured if captured >= self._settled_at else None


def pictures(source):
    """The present picture and its time, whenever one is asked for."""
    if source.startswith(("http://", "https://")):
        # Motion JPEG has no timestamps. Only a new request's first picture is of a known age.
        while still := _still(source):
            yield still
    yield from _frames(source, "video", MOST_DELAY_SECONDS)


def sounds(source):
    """Every frame of sound and its time, so that no word is lost while a model runs."""
    return _frames(source, "audio", TIMEOUT_SECONDS)


@contextmanager
def _opened(source, kind):
    where, form = (f"/dev/video{source}", "v4l2") if source.isdecimal() else (source, None)
    try:
        with av.open(where, format=form, options=_OPTIONS, timeout=TIMEOUT_SECONDS) as container:
            streams = getattr(container.streams, kind)
            if not streams:
                raise LostError(f"it has no {kind}")
            yield streams[0]
    except av.ExitError:
        raise LostError("it does not answer") from None
    except av.FFmpegError as error:
        raise LostError(error.strerror) from None


def _still(address):
    """None if the address gives anything other than JPEG pictures."""
    asked = time.time()
    with _opened(address, "video") as stream:
        if stream.codec_context.name != "mjpeg":
            return None
        for frame in stream.container.decode(stream):
            return frame, asked
    raise LostError("it gave no picture")


def _frames(source, kind, most_delay):
    with _opened(source, kind) as stream:
        frames = _decoded(stream)
        for frame, captured in _played(frames) if is_file(source) else _live(frames, most_delay):
            delay = time.monotonic() - captured
            if delay <= most_delay:
                yield frame, time.time() - delay


def _decoded(stream):
    for packet in stream.container.demux(stream):
        with suppress(av.InvalidDataError):  # as when a stream is joined between key frames
            yield from packet.decode()


def _played(frames):
    """A file, once and at its own pace."""
    offset = None
    for frame in frames:
        if frame.time is None:
            raise LostError("its frames have no timestamps")
        if offset is None:
            offset = time.monotonic() - frame.time
        time.sleep(max(frame.time + offset - time.monotonic(), 0))
        yield frame, frame.time + offset


def _live(frames, most_delay):
    clock = StreamClock()
    last_fresh = time.monotonic()
    for frame in frames:
        now = time.monotonic()
        # The first frame of an RTSP stream may have no timestamp.
        captured = None if frame.time is None else clock.captured(frame.time, now)
        if captured is not None and now - captured <= most_delay:
            yield frame, captured
            last_fresh = time.monotonic()
        elif now - last_fresh > 2 * TIMEOUT_SECONDS:
            raise LostError("its frames do not keep time")
    raise LostError("it has ended")
