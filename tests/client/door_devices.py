"""Stand-ins for the door's devices: videos made on the spot, and a camera served on loopback."""

import io
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import av
import numpy as np
from PIL import Image

FPS = 25


def grey(level):
    return Image.new("RGB", (64, 48), (level,) * 3)


def level_of(picture):
    return int(np.array(picture)[..., 0].mean().round())


def write_video(file, levels, form=None):
    with av.open(file, "w", form, options={"flush_packets": "1"}) as container:
        stream = container.add_stream("libx264", FPS, {"tune": "zerolatency", "g": "1"})
        stream.codec_context.width, stream.codec_context.height = grey(0).size
        for level in levels:
            container.mux(stream.encode(av.VideoFrame.from_image(grey(level))))


def _stream_in_pieces(level):
    """The bytes of each frame, for 20 seconds."""
    video = io.BytesIO()
    cuts = []

    def levels():
        for _ in range(20 * FPS):
            cuts.append(video.tell())
            yield level

    write_video(video, levels(), "mpegts")
    whole = video.getvalue()
    return [whole[start:end] for start, end in pairwise(cuts)]


class Camera(ThreadingHTTPServer):
    """Shows `level`, as H.264 at /video and as Motion JPEG at /mjpeg. Anything else is refused."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.level = 50
        self.pieces = {level: _stream_in_pieces(level) for level in (50, 200)}
        self.is_on = True
        self.url = f"http://admin:hunter2@127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def levels(self):
        due = time.monotonic()
        while self.is_on:
            yield self.level
            due += 1 / FPS
            time.sleep(max(due - time.monotonic(), 0))

    def __exit__(self, *_):
        self.is_on = False
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path not in ("/video", "/mjpeg"):
            self.send_error(403)
            return
        self.send_response(200)
        if self.path == "/mjpeg":
            self.send_header("content-type", "multipart/x-mixed-replace; boundary=next")
        self.end_headers()
        with suppress(OSError):
            if self.path == "/video":
                for number, level in enumerate(self.server.levels()):
                    self.wfile.write(self.server.pieces[level][number])
            else:
                self._send_pictures()

    def _send_pictures(self):
        for level in self.server.levels():
            jpeg = io.BytesIO()
            grey(level).save(jpeg, "JPEG")
            head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            self.wfile.write(head.encode() + jpeg.getvalue() + b"\r\n")

    def log_message(self, *_):
        pass
