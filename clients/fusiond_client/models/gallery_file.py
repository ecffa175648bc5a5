"""A gallery on disk: a NumPy .npz archive of plain arrays, which holds no pickle.

| Array | Holds |
|---|---|
| `header` | UTF-8 JSON with `version`, `names`, `gated_share` and, from version 2, `model` |
| `counts` | How many samples each name has |
| `samples` | Everybody's samples in that order, as float32 rows of length 1 |
| `background` | Vectors of people who are not enrolled. It has no rows if there are none |
"""

import json
import os
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fusiond_client.models.gallery import Person
from fusiond_client.models.gaussians import Array

VERSION = 2


@dataclass(frozen=True)
class Stored:
    people: list[Person]
    background: Array | None
    gated_share: float
    model: str | None


def write(path: Path, stored: Stored) -> None:
    """A crash leaves the old file or the new one, and only the owner can ever read either."""
    header = {
        "version": VERSION,
        "names": [person.name for person in stored.people],
        "gated_share": stored.gated_share,
        "model": stored.model,
    }
    samples = [person.samples for person in stored.people]
    nothing = np.empty((0, 0), np.float32)
    path = path.resolve()  # replace a link's target, and not the link
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")  # mode 0600
    try:
        with os.fdopen(descriptor, "wb") as file:
            np.savez(
                file,
                header=np.frombuffer(json.dumps(header).encode(), np.uint8),
                counts=np.array([len(own) for own in samples], np.int64),
                samples=np.concatenate(samples) if samples else nothing,
                background=nothing if stored.background is None else stored.background,
            )
            file.flush()
            os.fsync(file.fileno())
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    # Without this, a power cut could bring back the old file, and somebody who was removed.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def read(path: Path) -> Stored:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return _stored_in(archive)
        except _NewerError as error:
            raise ValueError(f"{path} {error}") from None
        except (
            zipfile.BadZipFile,
            EOFError,
            KeyError,
            OSError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(f"{path} is not a saved gallery, or is damaged: {error}") from error


class _NewerError(Exception):
    """The file is sound, but is of a version that this library does not know."""


def _stored_in(archive: np.lib.npyio.NpzFile) -> Stored:
    header = json.loads(bytes(archive["header"]))
    if header["version"] not in range(1, VERSION + 1):
        raise _NewerError(
            f"is a gallery of version {header['version']!r}; this reads up to {VERSION}"
        )
    model = None if header["version"] == 1 else header["model"]
    if not isinstance(model, str | None):
        raise TypeError("its model's name is not text")
    names = header["names"]
    counts = archive["counts"]
    samples = archive["samples"]
    background = archive["background"]
    if not all(isinstance(name, str) for name in names) or len(set(names)) != len(names):
        raise ValueError("its names are not distinct text")
    if counts.shape != (len(names),) or (counts < 1).any() or counts.sum() != len(samples):
        raise ValueError("its names and samples do not match up")
    if samples.dtype != np.float32 or samples.ndim != 2:
        raise ValueError("its samples are not rows of float32")
    if not np.allclose(np.linalg.norm(samples, axis=1), 1, atol=1e-3):
        raise ValueError("its samples are not of length 1")
    # Copies, so that a person's samples leave memory when that person is removed.
    people = [
        Person(name, samples[end - count : end].copy())
        for name, count, end in zip(names, counts, counts.cumsum(), strict=True)
    ]
    gated_share = float(header["gated_share"])
    return Stored(people, background if len(background) else None, gated_share, model)
