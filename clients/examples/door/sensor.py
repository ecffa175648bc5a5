"""What the face and voice sensors share: their arguments, and the loop that feeds them samples."""

import argparse
import itertools
import os
import shlex
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import media
from people import NobodyError, UnusableError

from fusiond_client import Expert, systemd

RETRY_SECONDS = 1.0


def parser(description, variable):
    """The source can come from a `variable`, which keeps a password off the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("people", type=Path, help="a folder with a folder for each person")
    parser.add_argument("files", type=_file, nargs="*", help="one visit, in place of the source")
    parser.add_argument("--stdin", action="store_true", help="read a line of files for each visit")
    parser.add_argument("--door", default="door-1", help="the attempt id (default: %(default)s)")
    parser.add_argument(
        "--source",
        "--device",
        default=os.environ.get(variable),
        help=f"a device's number, an RTSP or HTTP address, or a video file (default: ${variable})",
    )
    return parser


def _file(text):
    if media.is_address(text):
        raise argparse.ArgumentTypeError("give an address as --source")
    return Path(text)


def warn(message):
    print(message, file=sys.stderr, flush=True)


def run(names, options, people, read, watch, take):
    """Calls `take(sample, captured, *experts)` for each sample, with an expert for each name."""
    systemd.exit_on_sigterm()
    if not options.people.is_dir():
        sys.exit(f"{names[0]}: there is no folder {str(options.people)!r}")
    try:
        people.refresh()
        print(f"{names[0]}: {len(people.gallery.people)} people enrolled", flush=True)
        if options.stdin or options.files:
            _take_files(names, options, read, take)
        else:
            _keep_watching(names, options.source, watch, take)
    except KeyboardInterrupt:
        sys.exit(0)


@contextmanager
def _experts(names):
    with ExitStack() as stack:
        yield [stack.enter_context(Expert(name, on_error=warn)) for name in names]


def _take_files(names, options, read, take):
    lines = map(shlex.split, filter(str.strip, sys.stdin))
    with _experts(names) as experts:
        for files in lines if options.stdin else [options.files]:
            for file in map(Path, files):
                try:
                    take(read(file), time.time(), *experts)
                except UnusableError as error:
                    warn(f"skipped {str(file)!r}: {error}")
            for expert in experts:
                expert.end(options.door)


def _keep_watching(names, source, watch, take):
    """One endless run, which the daemon divides into visits. So it never says `end`."""
    trouble = None
    while True:
        systemd.alive()
        try:
            samples = watch(source)
            first = list(itertools.islice(samples, 1))
            # Experts send heartbeats, so they live only while the source does.
            with _experts(names) as experts:
                warn(f"{names[0]}: the source is working")
                trouble = None
                _take_samples(names[0], itertools.chain(first, samples), take, experts)
            warn(f"{names[0]}: the file has ended")
            return
        except media.LostError as error:
            if source and media.is_file(source):
                sys.exit(f"{names[0]}: cannot play the file: {error}")
            if str(error) != trouble:
                warn(f"{names[0]}: lost the source, and will keep trying: {error}")
            trouble = str(error)
        time.sleep(RETRY_SECONDS)


def _take_samples(name, samples, take, experts):
    said = None
    for sample, captured in samples:
        systemd.alive()
        try:
            take(sample, captured, *experts)
        except NobodyError:
            said = None
        except UnusableError as error:
            if str(error) != said:
                warn(f"{name}: {error}")
            said = str(error)
