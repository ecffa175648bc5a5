"""One picture for each visit, named ID.jpg after the first of its decisions that had a face."""

import sys
import threading
import time
from collections import deque

from sensor import warn

from fusiond_client import FusiondError, Reader

_MARK = ".snapshots"
_RECENT_PICTURES = 50
_TURN_SECONDS = 60.0
_PATIENCE_SECONDS = 15.0  # longer than a window


class Snapshots:
    def __init__(self, folder, days):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Phones number their photographs too, and old ones would be deleted.
        if any(folder.iterdir()) and not (folder / _MARK).exists():
            sys.exit(f"snapshots: {str(folder)!r} holds other files. Name a new or empty folder.")
        (folder / _MARK).touch()
        folder.chmod(0o700)
        self._folder = folder
        self._seconds = days * 86_400
        self._recent = deque(maxlen=_RECENT_PICTURES)
        self._saved_visit = None
        self._decided_until = 0.0

    def offer(self, picture, leader):
        """Call it for each picture whose list is published."""
        self._recent.append((time.time(), leader, picture))

    def follow(self, door):
        """Only the daemon knows where a visit begins, so this reads its decisions."""
        reader = Reader(prefix=f"{door}/", observer=True)
        threading.Thread(target=self._follow, args=[reader, door], daemon=True).start()

    def wait_for_the_last(self):
        """A file ends before its last visit is decided."""
        last = self._recent[-1][0] if self._recent else 0.0
        while self._decided_until < last and time.time() < last + _PATIENCE_SECONDS:
            time.sleep(0.1)

    def _follow(self, reader, door):
        while True:
            try:
                self.delete_old()
                for decision in reader.read(_TURN_SECONDS):
                    if decision.attempt == door:
                        self.save(decision)
                        self._decided_until = decision.time
            except (FusiondError, OSError) as error:
                warn(f"snapshots: {error}")
                time.sleep(5)

    def save(self, decision):
        frames = decision.experts["face"].count
        is_saved = decision.visit is not None and decision.visit == self._saved_visit
        earlier = [offer for offer in self._recent.copy() if offer[0] <= decision.time]
        if is_saved or not frames or not earlier:
            return
        # The last picture may be of the newcomer who cut the window short.
        of_the_winner = [offer for offer in earlier if offer[1] == decision.winner]
        judged = (of_the_winner or earlier)[-frames:]
        _, _, picture = judged[(len(judged) - 1) // 2]
        draft = self._folder / "draft"
        draft.touch(mode=0o600)
        picture.save(draft, "JPEG")
        draft.replace(self._folder / f"{decision.id}.jpg")
        self._saved_visit = decision.visit

    def delete_old(self):
        for file in self._folder.glob("*.jpg"):
            if file.stem.isdecimal() and file.stat().st_mtime < time.time() - self._seconds:
                file.unlink()
