"""What the face and voice sensors share: a folder of people, and publishing who is at the door."""

import argparse
import shlex
import sys
import time
import warnings
from pathlib import Path

from fusiond_client import Expert
from fusiond_client.models import EmbeddingExpert, GalleryWarning

REFRESH_SECONDS = 2.0


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("people", type=Path, help="a folder with a folder for each person")
    parser.add_argument("files", type=Path, nargs="*", help="one visit, in place of the device")
    parser.add_argument("--stdin", action="store_true", help="read a line of files for each visit")
    parser.add_argument("--door", default="door-1", help="the attempt id (default: %(default)s)")
    parser.add_argument("--device", type=int, help="the number of the camera or microphone")
    return parser.parse_intermixed_args()


def visible(folder):
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


class People:
    """A gallery that follows FOLDER/NAME/FILE. Removing a person's folder removes the person.

    `read` gives a file's sample, or None. `embed` gives a sample's vector, or None.
    """

    def __init__(self, folder, read, embed):
        self.gallery = EmbeddingExpert()
        self._folder = folder
        self._read = read
        self._embed = embed
        self._enrolled_from = {}
        self._used = {}  # the file behind each of a person's vectors
        self._doubts = []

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
            sample = self._read(file)
            vector = None if sample is None else self._embed(sample)
            if vector is None:
                print(f"skipped {str(file)!r}: not a clear sample of one person", file=sys.stderr)
            else:
                vectors[file] = vector
        if not vectors:
            return
        self._used[name] = list(vectors)
        try:
            # `check` says the same once everybody is in, and can tell more by then.
            with warnings.catch_warnings(action="ignore", category=GalleryWarning):
                self.gallery.enrol(name, list(vectors.values()))
        except ValueError as error:
            print(f"skipped {name!r}: {error}", file=sys.stderr)


def from_files(files, read):
    for file in files:
        sample = read(file)
        if sample is None:
            sys.exit(f"cannot read {str(file)!r}")
        yield sample


def visits(options, read, watch):
    """The samples of each visit. A device gives one endless run, which the daemon divides."""
    if options.stdin:
        for line in filter(str.strip, sys.stdin):
            yield from_files(map(Path, shlex.split(line)), read)
    elif options.files:
        yield from_files(options.files, read)
    else:
        yield watch(options.device)


def run(name, options, read, embed, watch):
    """Publishes a list of candidates for each sample that shows one person."""
    people = People(options.people, read, embed)
    people.refresh()
    refreshed = time.monotonic()
    print(f"{name}: {len(people.gallery.people)} people enrolled", flush=True)
    with Expert(name, on_error=lambda error: print(error, file=sys.stderr)) as expert:
        for samples in visits(options, read, watch):
            for sample in samples:
                captured = time.time()
                # In this loop and not in a thread: if the folder cannot be read, the sensor stops,
                # and does not go on naming people who may have been removed.
                if time.monotonic() - refreshed >= REFRESH_SECONDS:
                    people.refresh()
                    refreshed = time.monotonic()
                vector = embed(sample)
                if vector is not None:
                    expert.publish(options.door, **people.gallery.candidates(vector), time=captured)
            expert.end(options.door)
