"""What Frigate publishes about one person, modelled on its face processor with default settings."""

import json
from collections import defaultdict
from itertools import count

FACES = "frigate/tracked_object_update"
EVENTS = "frigate/events"
UNKNOWN_SCORE = 0.8
RECOGNITION_THRESHOLD = 0.9
NOBODY = ("ann", 0.3)  # a look always has a nearest name
_numbers = count()


class Track:
    """`publish(topic, payload)` gets each message."""

    def __init__(self, publish, clock, camera="porch", min_faces=1):
        self.id = f"{clock():.6f}-{next(_numbers):06}"
        self._publish = publish
        self._clock = clock
        self._camera = camera
        self._min_faces = min_faces
        self._looks = 0
        self._scores = defaultdict(list)
        self._labelled = False

    def look(self, nearest, score, /, **changes):
        if self._looks >= (6 if self._labelled else 12):
            return
        self._looks += 1
        if score > UNKNOWN_SCORE:
            self._scores[nearest].append(score)
        name, average = self._verdict()
        self._labelled |= average >= RECOGNITION_THRESHOLD
        face = {"type": "face", "name": name, "score": average, "id": self.id}
        face |= {"camera": self._camera, "timestamp": self._clock()}
        self._publish(FACES, json.dumps(face | changes).encode())

    def event(self, kind):
        state = {"id": self.id, "camera": self._camera, "label": "person"}
        self._publish(EVENTS, json.dumps({"type": kind, "before": state, "after": state}).encode())

    def _verdict(self):
        """Faces are all one size here, so a look weighs by its margin alone."""

        def weighted(name):
            return sum(score * (score - UNKNOWN_SCORE) for score in self._scores[name])

        if not self._scores:
            return None, 0.0
        best = max(self._scores, key=weighted)
        counts = [len(scores) for scores in self._scores.values()]
        own = self._scores[best]
        if len(own) < self._min_faces or counts.count(len(own)) > 1:
            return None, 0.0
        return best, weighted(best) / sum(score - UNKNOWN_SCORE for score in own)
