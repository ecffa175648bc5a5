"""A gallery that follows a folder of people."""

import sys
import time
import warnings
from pathlib import Path

from fusiond_client import systemd
from fusiond_client.models import EmbeddingExpert, GalleryWarning

REFRESH_SECONDS = 2.0


class UnusableError(Exception):
    """Says why a file or a sample cannot stand for one person."""


def visible(folder):
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


class NobodyError(UnusableError):
    """As is usual at a door, and so worth telling only of a file."""


class People:
    """Follows FOLDER/NAME/FILE. Removing a person's folder removes the person.

    `read` gives a file's sample, and `embed` a sample's vector. Either may raise UnusableError.
    """

    def __init__(self, folder, read, embed):
        self.gallery = EmbeddingExpert()
        self._folder = folder
        self._read = read
        self._embed = embed
        self._enrolled_from = {}
        self._used = {}  # the file behind each of a person's vectors
        self._doubts = []
        self._next_refresh = 0.0

    def candidates(self, sample):
        """The arguments for `Expert.publish`."""
        # Here and not in a thread: if the folder cannot be read, the sensor stops, and does not go
        # on naming people who may have been removed.
        if time.monotonic() >= self._next_refresh:
            self.refresh()
        return self.gallery.candidates(self._embed(sample))

    def refresh(self):
        found = {}
        for person in filter(Path.is_dir, visible(self._folder)):
            files = filter(Path.is_file, visible(person))
            found[person.name] = {file: file.stat().st_ctime_ns for file in files}
        for name in self.gallery.people:
            if found.get(name) != self._enrolled_from[name]:
                self.gallery.forget(name)
        for name, files in found.items():
            if files != self._enrolled_from.get(name):
                self._enrol(name, files)
        if found != self._enrolled_from:
            self._tell_new_doubts()
        self._enrolled_from = found
        self._next_refresh = time.monotonic() + REFRESH_SECONDS

    def _tell_new_doubts(self):
        doubts = self.gallery.check()
        for doubt in doubts:
            if doubt not in self._doubts:
                files = [repr(str(self._used[doubt.person][row])) for row in doubt.samples]
                print(doubt, *files, sep="\n  ", file=sys.stderr)
        self._doubts = doubts

    def _enrol(self, name, files):
        vectors = {}
        for file in files:
            systemd.alive()
            try:
                vectors[file] = self._embed(self._read(file))
            except UnusableError as error:
                print(f"skipped {str(file)!r}: {error}", file=sys.stderr)
        if not vectors:
            return
        self._used[name] = list(vectors)
        try:
            # `check` says the same once everybody is in, and can tell more by then.
            with warnings.catch_warnings(action="ignore", category=GalleryWarning):
                self.gallery.enrol(name, list(vectors.values()))
        except ValueError as error:
            print(f"skipped {name!r}: {error}", file=sys.stderr)
