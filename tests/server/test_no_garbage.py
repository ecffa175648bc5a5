"""The collector of cycles seldom runs in the daemon, so a bad message must be freed without it."""

import gc
import logging
import tracemalloc

import pytest

from serving import site_for

ROW = {"expert": "face", "attempt": "door", "score": 0.9}
LARGE = "x" * 900_000
BAD = {
    "too large": ROW | {"claim": LARGE * 2},
    "too large, with a seq": ROW | {"claim": LARGE * 2, "sender": "s", "seq": 1},
    "too long": ROW | {"score": [0] * 200_000},
    "uneven": ROW | {"score": [0.9], "claim": [LARGE, "ann"]},
    "unknown field": ROW | {"colour": LARGE},
    "wrong type": ROW | {"score": LARGE},
    "wrong type in a row": ROW | {"score": [0.9, LARGE]},
    "other protocol": ROW | {"protocol": 9, "claim": LARGE},
    "long id": ROW | {"attempt": LARGE},
    "unknown expert": ROW | {"expert": LARGE},
    "bad read": {"read": {"prefix": LARGE}},
    "bad ping": {"ping": LARGE},
    "not a map": [LARGE],
    "broken": b"\xc1" + LARGE.encode(),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_message_leaves_nothing_behind(kind):
    with site_for() as site:
        connection = site.connect()
        assert "error" in connection.tell(BAD[kind])[0]
        gc.disable()
        logging.disable()
        tracemalloc.start()
        try:
            for _ in range(5):
                connection.tell(BAD[kind])
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            logging.disable(logging.NOTSET)
            gc.enable()
    assert held < len(LARGE)
