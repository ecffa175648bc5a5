"""A window may keep only the low bits of its rows' times. No decision shows that."""

import pytest

from building import batch_of, policy_of, records
from fusiond.engine.offline import decide

WRAP_SECONDS = 2**31 / 1e6


def decided(seconds, start, rows):
    policy = policy_of(
        f"[window]\nvisits = true\nseconds = {seconds}\n[experts.face]\n[experts.live]\n"
        'role = "liveness"'
    )
    timed = [
        {"attempt": "front", "score": 0.9, "time": start + share * seconds} | row
        for share, row in rows
    ]
    return [decision["reason"] for decision in records(decide(policy, batch_of(timed)))]


@pytest.mark.parametrize("start", [0, WRAP_SECONDS - 1, 2 * WRAP_SECONDS - 1, 1.8e9])
@pytest.mark.parametrize("seconds", [3, 2_147, 3_000, 86_400])
def test_liveness_outside_the_span_of_the_frames_is_noticed(seconds, start):
    def reason(share):
        faces = [(0.5, {"expert": "face"}), (0.9, {"expert": "face"})]
        rows = sorted([*faces, (share, {"expert": "live"})], key=lambda row: row[0])
        return decided(seconds, start, rows)

    assert reason(0.7) == ["above_threshold"]
    assert reason(0) == ["required_missing"]
