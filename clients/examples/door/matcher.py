"""A face matcher for one walk to the door.   Usage: matcher.py ATTEMPT CLAIM WHO_IS_THERE

The camera is simulated. Put your own embedding model in `embeddings`.
"""

import sys
import zlib

import numpy as np

from fusiond_client import Expert
from fusiond_client.models import EmbeddingExpert

random = np.random.default_rng(0)


def embeddings(person: str, frames: int) -> np.ndarray:
    face = np.random.default_rng(zlib.crc32(person.encode())).normal(size=128)
    return face + random.normal(scale=0.8, size=(frames, 128))


attempt, claim, visitor = sys.argv[1:]
gallery = EmbeddingExpert()
for person in ("ann", "bo", "cy"):
    gallery.enrol(person, embeddings(person, 5))

with Expert("face") as face:
    for probe in embeddings(visitor, 5):
        face.publish(attempt, **gallery.opinion(probe, claim))
    face.end(attempt)
