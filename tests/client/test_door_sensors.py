"""The door's sensors, on real files and streams, with stand-ins for the pretrained models."""

import importlib
import os
import shutil
import socket
import stat
import sys
import time
from argparse import Namespace
from types import SimpleNamespace
from unittest.mock import MagicMock

import av
import numpy as np
import pytest
from PIL import Image

from client.door_devices import Camera, grey, level_of, write_video
from commands import ROOT
from fusiond_client.testing import ThrowawayDaemon

DOOR = ROOT / "clients/examples/door"
MODELS = ["dlib", "resemblyzer", "transformers", "webrtcvad"]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(DOOR)
    monkeypatch.setattr("fusiond_client.systemd.exit_on_sigterm", lambda: None)
    for name in MODELS:
        monkeypatch.setitem(sys.modules, name, MagicMock())
    yield importlib.import_module
    for script in DOOR.glob("*.py"):
        sys.modules.pop(script.stem, None)


def read(file):
    return file.read_text()


def embed(sample):
    """A sample is a digit that says whose it is."""
    if not sample.isdigit():
        raise sys.modules["people"].UnusableError("it is blurred")
    return np.eye(10)[int(sample)]


@pytest.fixture
def folder(tmp_path):
    samples = {"ann/a": "1", "ann/blurred": "?", "bo/a": "2", "cy/broken": "", ".trash/a": "3"}
    for name, sample in samples.items():
        file = tmp_path / "people" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(sample)
    return tmp_path / "people"


def test_the_gallery_follows_the_folder_and_embeds_only_what_changed(load, folder, capsys):
    counted = MagicMock(side_effect=embed)
    people = load("people").People(folder, read, counted)
    people.refresh()
    assert people.gallery.people == ["ann", "bo"]
    assert capsys.readouterr().err.count("it is blurred") == 2
    counted.reset_mock()
    shutil.rmtree(folder / "bo")
    (folder / "cy/clear").write_text("4")
    people.refresh()
    assert people.gallery.people == ["ann", "cy"]
    assert counted.call_count == 2  # both of cy's files
    (folder / "ann/a").unlink()
    people.refresh()
    assert people.gallery.people == ["cy"]


def test_somebody_removed_while_it_watches_is_no_longer_named(load, folder):
    load("people").REFRESH_SECONDS = 0
    people = load("people").People(folder, read, embed)
    assert list(people.candidates("2")["candidates"]) == ["bo", "ann"]
    shutil.rmtree(folder / "bo")
    assert list(people.candidates("2")["candidates"]) == ["ann"]


def watching(load, folder, watch, source="rtsp://127.0.0.1/"):
    """The samples taken, and the stand-in for `Expert`."""
    sensor = load("sensor")
    sensor.Expert = MagicMock()
    sensor.RETRY_SECONDS = 0
    people = load("people").People(folder, read, embed)
    taken = []

    def take(sample, captured, expert):
        people.candidates(sample)
        taken.append(sample)

    options = Namespace(stdin=False, people=folder, files=[], door="d", source=source)
    sensor.run(["face"], options, people, read, watch, take)
    return taken, sensor.Expert


def test_a_lost_source_is_tried_again_and_sends_no_heartbeat_meanwhile(load, folder, capsys):
    connections = iter([["1", "?", "?"], [], [], ["2"]])

    def watch(source):
        samples = next(connections)
        yield from ((sample, 0.0) for sample in samples)
        if samples != ["2"]:
            raise load("media").LostError("refused")

    taken, expert = watching(load, folder, watch)
    assert taken == ["1", "2"]
    assert expert.call_count == 2
    expert.return_value.__enter__.return_value.end.assert_not_called()
    said = capsys.readouterr().err
    assert said.count("keep trying: refused") == said.count("face: it is blurred") == 1


def test_a_sensor_tells_systemd_that_it_is_ready(load, folder, tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(5)
        monkeypatch.setenv("NOTIFY_SOCKET", systemd.getsockname())
        monkeypatch.setattr("fusiond_client.systemd._next_notice", 0.0)
        watching(load, folder, lambda source: iter([]))
        assert systemd.recv(99).startswith(b"READY=1")


def test_a_burst_from_a_buffer_is_never_dated_as_fresh(load):
    clock = load("media").StreamClock()
    # Frame n is captured at 100 + n/10. The first 30 come at once, and so do 60 to 90.
    for n in range(120):
        truth = 100 + n / 10
        arrival = 103 + n / 1000 if n < 30 else 109.001 if 60 <= n < 90 else truth + 0.03
        captured = clock.captured(7000 + n / 10, arrival)
        if n < 30:
            assert captured is None
        elif n > 41:
            assert captured == pytest.approx(truth, abs=0.05)


def test_a_camera_whose_clock_is_slow_stays_fresh(load):
    clock = load("media").StreamClock()
    for now in range(0, 86_400, 10):
        captured = clock.captured(now * 0.9995, now)
    assert captured == pytest.approx(now)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["/video", "/mjpeg"])
def test_a_slow_model_gets_the_present_picture_and_not_the_next_one(load, path):
    with Camera() as camera:
        pictures = load("face").watch(camera.url + path)
        assert level_of(next(pictures)[0]) == pytest.approx(50, abs=5)
        time.sleep(0.3)
        camera.level = 200
        changed = time.time()
        time.sleep(0.8)
        picture, captured = next(pictures)
        assert level_of(picture) == pytest.approx(200, abs=5)
        assert changed < captured <= time.time()
        camera.is_on = False
        with pytest.raises(load("media").LostError):
            list(pictures)


def test_a_password_is_in_no_message(load, capfd):
    with Camera() as camera, pytest.raises(load("media").LostError, match="403") as raised:
        next(load("face").watch(camera.url + "/wrong?password=hunter2"))
    with pytest.raises(SystemExit):
        load("sensor").parser("", "NONE").parse_intermixed_args(["people", camera.url])
    assert "hunter2" not in str(raised.value) + "".join(capfd.readouterr())


def test_a_video_file_plays_once_at_its_own_pace(load, tmp_path):
    write_video(tmp_path / "visit.mp4", [50] * 6)
    times = [captured for _, captured in load("face").watch(str(tmp_path / "visit.mp4"))]
    assert times[-1] - times[0] == pytest.approx(0.04 * (len(times) - 1), abs=0.05)
    assert times[-1] <= time.time()


def test_a_phones_files_are_read_and_others_are_named(load, tmp_path):
    face, voice, unusable = load("face"), load("voice"), load("people").UnusableError
    grey(90).save(tmp_path / "a.heic")
    assert level_of(face.read(tmp_path / "a.heic")) == pytest.approx(90, abs=3)
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    grey(90).save(tmp_path / "a.jpg", exif=on_its_side)
    assert face.read(tmp_path / "a.jpg").size == (48, 64)
    with av.open(tmp_path / "a.m4a", "w") as container:
        stream = container.add_stream("aac", 48_000)
        frame = av.AudioFrame.from_ndarray(np.zeros((2, 48_000), np.float32), "fltp", "stereo")
        frame.sample_rate = 48_000
        container.mux(stream.encode(frame) + stream.encode())
    assert len(voice.read(tmp_path / "a.m4a")) == pytest.approx(voice.RATE, rel=0.05)
    with pytest.raises(unusable, match="cannot be read as a photograph"):
        face.read(tmp_path / "a.m4a")
    with pytest.raises(unusable, match="no sound"):
        voice.read(tmp_path / "a.jpg")


@pytest.mark.parametrize(("faces", "said"), [(0, "no face"), (2, "2 faces")])
def test_a_picture_needs_exactly_one_face(load, faces, said):
    face = load("face")
    face.models = lambda: (lambda *_: ["a face"] * faces, None, None)
    with pytest.raises(load("people").UnusableError, match=said):
        face.embed(grey(0))


def test_silence_and_a_cough_are_not_a_voice(load):
    voice = load("voice")
    voice.resemblyzer.preprocess_wav = lambda sound: sound
    for sound in np.zeros(voice.RATE), np.ones(voice.RATE // 10):
        with pytest.raises(load("people").UnusableError):
            voice.embed(sound)


def test_an_utterance_spans_short_pauses_and_is_dated_by_its_last_word(load):
    voice = load("voice")
    voice.webrtcvad.Vad.return_value.is_speech = lambda block, rate: any(block)
    loud = [0] * 50 + [1] * 5 + [0] * 20 + [1] * 5 + [0] * 50
    blocks = ((np.full(voice.BLOCK, level, np.int16), n) for n, level in enumerate(loud))
    ((sound, captured),) = [said for said in voice.utterances(blocks) if said[0] is not None]
    assert (np.count_nonzero(sound), captured) == (10 * voice.BLOCK, 79)


def test_digits_are_good_for_one_try_and_for_a_short_while(load):
    digits = load("digits")
    digits.transcribe = str
    shown = []
    digits.show = shown.append
    now = 0
    challenge = digits.Challenge(lambda: now)

    def verdict(words):
        challenge.renew_if_due()
        return challenge.verdict(words())

    assert verdict(lambda: "Hello, it's me.") is None
    assert verdict(lambda: "-".join(shown[0]) + ".") is True
    assert verdict(lambda: shown[0]) is False
    assert verdict(lambda: f"{shown[-1]} it is Ann") is False
    challenge.renew_if_due()
    now = digits.LIFE_SECONDS
    assert verdict(lambda: shown[-2]) is False
    assert digits.spelled("Four, 7-2, oh nine.") == "47209"


def test_no_digits_are_shown_before_the_microphone_works(load, folder, monkeypatch, capsys):
    voice = load("voice")
    voice.read, voice.embed = read, embed
    load("sensor").Expert = MagicMock()

    def watch(source):
        assert "say:" not in capsys.readouterr().out
        yield None, 0.0

    voice.watch = watch
    monkeypatch.setattr(sys, "argv", ["", str(folder)])
    voice.main()
    assert "say:" in capsys.readouterr().out


@pytest.mark.slow
def test_a_photograph_with_a_recording_does_not_open_the_door(load, folder, monkeypatch):
    face, voice, digits = load("face"), load("voice"), load("digits")
    face.read = voice.read = read
    face.models = MagicMock()
    face.embed = embed
    voice.embed = lambda sound: embed(sound[:1])
    digits.transcribe = lambda sound: sound[1:]
    digits.secrets = SimpleNamespace(choice=lambda _: "7")

    def visit(door, sound):
        (folder.parent / "sound").write_text(sound)
        for script, file in (face, folder / "ann/a"), (voice, folder.parent / "sound"):
            monkeypatch.setattr(sys, "argv", ["", str(folder), str(file), "--door", door])
            script.main()
        with daemon.reader() as reader:
            return reader.wait_for(door, 30)

    policy = (ROOT / "config/door.toml").read_text().replace("seconds = 8.0", "seconds = 60")
    with ThrowawayDaemon(policy) as daemon:
        monkeypatch.setenv("FUSIOND_ENDPOINT", daemon.endpoint)
        assert visit("talk", "1 it is Ann").reason == "required_missing"
        replayed = visit("replay", "1 12345")
        assert (replayed.reason, replayed.experts["voice"].count) == ("liveness_failed", 0)
        assert visit("intruder", "9 77777").reason == "unknown_person"
        assert visit("ann", "1 77777").accepted


def test_a_visit_has_one_private_snapshot_of_its_own_person(load, tmp_path):
    folder = tmp_path / "snapshots"
    snapshots = load("snapshots").Snapshots(folder, days=1)

    def decide(number, visit, winner):
        experts = {"face": SimpleNamespace(count=1)}
        fields = {"id": number, "visit": visit, "winner": winner, "time": time.time()}
        snapshots.save(SimpleNamespace(experts=experts, **fields))

    snapshots.offer(grey(50), "ann")
    snapshots.offer(grey(200), "bo")
    decide(1, 1, "ann")
    decide(2, 2, "bo")
    decide(3, 2, "bo")
    saved = {file.name: level_of(Image.open(file)) for file in folder.glob("*.jpg")}
    assert saved == {"1.jpg": 50, "2.jpg": 200}
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, folder / "1.jpg")] == [0o700, 0o600]
    grey(0).save(folder / "holiday.jpg")
    for name in "1.jpg", "holiday.jpg":
        os.utime(folder / name, (0, time.time() - 90_000))
    snapshots.delete_old()
    assert {file.name for file in folder.glob("*.jpg")} == {"2.jpg", "holiday.jpg"}
    load("snapshots").Snapshots(folder, days=1)  # a restart knows its own folder


def test_a_folder_of_other_pictures_is_not_taken_for_snapshots(load, tmp_path):
    photograph = tmp_path / "1000001234.jpg"
    grey(0).save(photograph)
    os.utime(photograph, (0, 0))
    with pytest.raises(SystemExit, match="holds other files"):
        load("snapshots").Snapshots(tmp_path, days=1).delete_old()
    assert list(tmp_path.iterdir()) == [photograph]


def test_a_wrong_file_and_a_second_form_of_a_name_are_told_once(load, folder, capsys):
    for name, sample in {"ann/b": "1", "ann/wrong": "7", "di/a": "4", "Bo/a": "5"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(sample)
    people = load("people").People(folder, read, nearly(embed))
    people.refresh()
    said = capsys.readouterr().err
    assert "ann/wrong" in said
    assert "ann/b'" not in said
    assert "skipped 'bo'" in said
    (folder / "cy/clear").write_text("6")
    people.refresh()
    assert "ann/wrong" not in capsys.readouterr().err


def nearly(embed):
    """With a little noise, as a real model has."""
    random = np.random.default_rng(0)
    return lambda sample: embed(sample) + random.normal(0, 0.1, 10)
