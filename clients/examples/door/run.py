"""Starts the whole door: the daemon, the page, the controller and the sensors. Ctrl-C stops it."""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import media

from fusiond.config import load_config
from fusiond.errors import InputError
from fusiond_client import UnreachableError, request, systemd

HERE = Path(__file__).resolve().parent


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=Path, help="holds face/NAME/ and, if you wish, voice/NAME/")
    parser.add_argument(
        "--camera",
        default=os.environ.get("DOOR_CAMERA", "0"),
        help="a device's number, an RTSP or HTTP address, or a video file (default: $DOOR_CAMERA)",
    )
    parser.add_argument(
        "--microphone",
        default=os.environ.get("DOOR_MICROPHONE"),
        help="the same (default: $DOOR_MICROPHONE, the camera's address, or this machine's own)",
    )
    parser.add_argument("--snapshots", type=Path, help="keep a picture of each visit in here")
    parser.add_argument("--door", default="door-1", help="its name (default: %(default)s)")
    parser.add_argument("--listen", metavar="URL", help="where the page is served, on loopback")
    parser.add_argument("-c", "--config", type=Path, default=HERE / "../../../config/door.toml")
    return parser.parse_args()


def commands(options):
    """Those that follow the daemon, by name."""
    door = ["--door", options.door]
    snapshots = ["--snapshots", options.snapshots] if options.snapshots else []
    listen = ["--listen", options.listen] if options.listen else []
    found = {
        "the page": ["-m", "fusiond", "web", "-c", options.config, *snapshots, *listen],
        "the controller": [HERE / "controller.py", options.door],
        "the face sensor": [HERE / "face.py", options.people / "face", *door, *snapshots],
    }
    if not (options.people / "voice").is_dir():
        print("With no voice folder, visits are shown but the door stays shut.", flush=True)
    elif media.is_file(options.camera) and not options.microphone:
        print("A video cannot read out the digits, so the door stays shut.", flush=True)
    else:
        found["the voice sensor"] = [HERE / "voice.py", options.people / "voice", *door]
    return found


def environment(options, endpoint):
    """The sources go here, since every user can read a command line."""
    variables = {"FUSIOND_ENDPOINT": endpoint, "DOOR_CAMERA": options.camera}
    if options.microphone or media.is_address(options.camera):
        variables["DOOR_MICROPHONE"] = options.microphone or options.camera
    return os.environ | variables


def main():
    options = arguments()
    try:
        endpoint = load_config(options.config).local_endpoint
    except InputError as error:
        sys.exit(str(error))
    if options.snapshots:
        options.snapshots.mkdir(mode=0o700, parents=True, exist_ok=True)
    systemd.exit_on_sigterm()
    running = {}

    def start(name, command):
        process = subprocess.Popen([sys.executable, *command], env=environment(options, endpoint))
        running[name] = stack.enter_context(process)
        stack.callback(process.terminate)

    def stop_if_any_failed():
        for name, process in running.items():
            if process.poll():
                sys.exit(f"Stopping, since {name} failed.")

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        start("the daemon", ["-m", "fusiond", "serve", "-c", options.config])
        while not answers(endpoint):
            stop_if_any_failed()
        for name, command in commands(options).items():
            start(name, command)
        while running["the daemon"].poll() != 0:
            stop_if_any_failed()
            time.sleep(0.2)


def answers(endpoint):
    try:
        return bool(request({"ping": 0}, endpoint, timeout=1))
    except UnreachableError:
        return False


if __name__ == "__main__":
    main()
