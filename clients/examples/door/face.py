"""A face sensor: says who is at the door, from a camera or from photographs."""

import functools
from importlib import metadata
from pathlib import Path

import dlib
import media
import numpy as np
import pillow_heif
import sensor
from people import NobodyError, People, UnusableError
from PIL import Image, ImageOps
from snapshots import Snapshots

WEIGHTS = "face_recognition_models"
LONGEST_SIDE = 640  # pixels; a phone's photograph would take seconds at full size

pillow_heif.register_heif_opener()


@functools.cache
def models():
    # Importing this package would need an old setuptools.
    weights = metadata.distribution(WEIGHTS).locate_file(f"{WEIGHTS}/models")
    return (
        dlib.get_frontal_face_detector(),
        dlib.shape_predictor(f"{weights}/shape_predictor_5_face_landmarks.dat"),
        dlib.face_recognition_model_v1(f"{weights}/dlib_face_recognition_resnet_model_v1.dat"),
    )


def embed(picture):
    """The model, which you can swap: an RGB picture of one face to a vector."""
    find_faces, find_landmarks, network = models()
    pixels = np.array(picture)
    faces = find_faces(pixels, 1)  # doubling the picture once finds faces down to 40 pixels
    if not faces:
        raise NobodyError("no face is in view")
    if len(faces) > 1:
        # Nothing says which of them the door would open for.
        raise UnusableError(f"{len(faces)} faces are in view, and it takes one at a time")
    return np.array(network.compute_face_descriptor(pixels, find_landmarks(pixels, faces[0])))


def prepared(picture):
    picture = picture.convert("RGB")
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return picture


def read(file):
    try:
        with Image.open(file) as picture:
            return prepared(ImageOps.exif_transpose(picture))
    except (OSError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise UnusableError(f"it cannot be read as a photograph: {error}") from None


def watch(source):
    for frame, captured in media.pictures(source or "0"):
        # A phone's video is stored on its side.
        yield prepared(frame.to_image()).rotate(frame.rotation, expand=True), captured


def main():
    parser = sensor.parser(__doc__, "DOOR_CAMERA")
    parser.add_argument("--snapshots", type=Path, help="keep a picture of each visit in here")
    parser.add_argument("--snapshot-days", type=float, default=30, help="for this long")
    options = parser.parse_intermixed_args()
    models()
    people = People(options.people, read, embed)
    snapshots = None
    if options.snapshots:
        snapshots = Snapshots(options.snapshots, options.snapshot_days)
        snapshots.follow(options.door)

    def take(picture, captured, face):
        listed = people.candidates(picture)
        if snapshots:
            snapshots.offer(picture, leader=next(iter(listed["candidates"]), None))
        face.publish(options.door, **listed, time=captured)

    sensor.run(["face"], options, people, read, watch, take)
    if snapshots:
        snapshots.wait_for_the_last()


if __name__ == "__main__":
    main()
