"""The door guide's one command, as processes, with a stand-in for dlib."""

import os
import subprocess
import sys

import psutil
import pytest
from PIL import Image

from client.door_devices import grey, level_of, write_video
from commands import ROOT, rows_from
from rig import eventually, free_ports

# A picture's brightness says whose face it is.
DLIB = """
import numpy as np

def get_frontal_face_detector():
    return lambda pixels, doublings: ["a face"]

def shape_predictor(path):
    return lambda pixels, face: None

class face_recognition_model_v1(str):
    def compute_face_descriptor(self, pixels, landmarks):
        return np.eye(3)[round(pixels.mean() / 100)]
"""


@pytest.mark.slow
def test_photographs_and_a_video_give_a_visit_with_its_picture(tmp_path):
    (tmp_path / "dlib.py").write_text(DLIB)
    (tmp_path / "face_recognition_models-1.dist-info").mkdir()
    (tmp_path / "face_recognition_models-1.dist-info/METADATA").write_text("Version: 1\n")
    for name, level in ("ann", 100), ("bo", 200):
        (tmp_path / "people/face" / name).mkdir(parents=True)
        grey(level).save(tmp_path / "people/face" / name / "1.jpg")
    write_video(tmp_path / "visit.mp4", [200] * 20)
    policy = (ROOT / "config/door.toml").read_text().replace("seconds = 8.0", "seconds = 1.5")
    config = tmp_path / "door.toml"
    config.write_text(f'[daemon]\nstate_dir = "state"\nmetrics = ""\n{policy}')
    page = f"http://127.0.0.1:{free_ports(1)[0]}"
    command = [sys.executable, ROOT / "clients/examples/door/run.py", "people", "-c", config]
    command += ["--camera", "visit.mp4", "--snapshots", "snapshots", "--listen", page]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True
    ) as door:
        try:
            assert any(page in line for line in door.stdout)
            (snapshot,) = eventually(lambda: list(tmp_path.glob("snapshots/*.jpg")), 60)
            children = psutil.Process(door.pid).children()
        finally:
            door.terminate()
        assert door.wait(30) == 0
    assert not any(child.is_running() for child in children)
    (visit,) = rows_from("visits", "-c", config)
    assert (visit["guess"], visit["outcome"]) == ("bo", "undecided")
    assert snapshot.stem == visit["decision"]
    assert level_of(Image.open(snapshot)) == pytest.approx(200, abs=5)
