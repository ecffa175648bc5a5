"""The door's sensors, with stand-ins for the pretrained models and the devices."""

import importlib
import shutil
import sys
from argparse import Namespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from commands import ROOT

HEAVY = [
    "cv2",
    "dlib",
    "face_recognition_models",
    "librosa",
    "resemblyzer",
    "sounddevice",
    "soundfile",
]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "clients/examples/door")
    for name in HEAVY:
        monkeypatch.setitem(sys.modules, name, MagicMock())
    yield importlib.import_module
    for name in ("sensor", "face", "voice"):
        sys.modules.pop(name, None)


def read(file):
    return file.read_text() or None


def embed(sample):
    """A sample is a digit that says whose it is. Anything else shows nobody."""
    return np.eye(10)[int(sample)] if sample.isdigit() else None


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
    people = load("sensor").People(folder, read, counted)
    people.refresh()
    assert people.gallery.people == ["ann", "bo"]
    assert capsys.readouterr().err.count("skipped") == 2
    counted.reset_mock()
    shutil.rmtree(folder / "bo")
    (folder / "cy/clear").write_text("4")
    people.refresh()
    assert people.gallery.people == ["ann", "cy"]
    assert counted.call_count == 1
    (folder / "ann/a").unlink()
    people.refresh()
    assert people.gallery.people == ["cy"]


def published_by(sensor, options, watch=None):
    sensor.Expert = MagicMock()
    sensor.run("face", options, read, embed, watch)
    return sensor.Expert.return_value.__enter__.return_value


def test_files_are_one_visit_under_the_doors_name(load, folder):
    options = Namespace(
        stdin=False, people=folder, files=[folder / "bo/a", folder / "ann/blurred"], door="gate"
    )
    expert = published_by(load("sensor"), options)
    (call,) = expert.publish.call_args_list
    assert call.args == ("gate",)
    assert call.kwargs["candidates"] == {"bo": 1.0, "ann": 0.0}
    assert call.kwargs["gallery"] == 2
    expert.end.assert_called_once_with("gate")


def test_somebody_removed_while_it_watches_is_no_longer_named(load, folder):
    def watch(device):
        yield "2"
        shutil.rmtree(folder / "bo")
        yield "2"

    sensor = load("sensor")
    sensor.REFRESH_SECONDS = 0
    expert = published_by(
        sensor, Namespace(stdin=False, people=folder, files=[], door="d", device=0), watch
    )
    lists = [list(call.kwargs["candidates"]) for call in expert.publish.call_args_list]
    assert lists == [["bo", "ann"], ["ann"]]


@pytest.mark.parametrize("faces", [0, 2])
def test_a_picture_needs_exactly_one_face(load, faces):
    face = load("face")
    face.dlib.get_frontal_face_detector.return_value.return_value = ["a face"] * faces
    assert face.embed(np.zeros((9, 9, 3))) is None


def test_a_camera_that_stops_ends_the_sensor(load):
    face = load("face")
    face.cv2.VideoCapture.return_value.read.return_value = (False, None)
    with pytest.raises(SystemExit, match="no picture"):
        next(face.watch(0))


def test_silence_and_a_cough_are_not_a_voice(load):
    voice = load("voice")
    voice.resemblyzer.preprocess_wav = lambda sound: sound
    assert voice.embed(np.zeros(voice.RATE)) is None
    assert voice.embed(np.ones(voice.RATE // 10)) is None
    assert voice.embed(np.ones(voice.RATE)) is not None


def test_a_wrong_file_and_a_second_form_of_a_name_are_told_once(load, folder, capsys):
    for name, sample in {"ann/b": "1", "ann/wrong": "7", "di/a": "4", "Bo/a": "5"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(sample)
    people = load("sensor").People(folder, read, nearly(embed))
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
    return lambda sample: embed(sample) + random.normal(0, 0.1, 10) if sample.isdigit() else None
