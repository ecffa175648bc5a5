"""Simulated people, whose frames are correlated and some of whom are easy to imitate."""

import numpy as np


def trials(seed, people=40, frames=1, repeats=1, genuine=12):
    """Rows of a wide table: `face` and `voice` are similarities, `finger` is a distance."""
    random, rows = np.random.default_rng(seed), []
    lamb = random.normal(0, 0.3, people)
    for claim in range(people):
        for subject in range(people):
            same = claim == subject
            for repeat in range(genuine if same else repeats):
                session = random.normal(0, 0.7, 3) + (2.2 if same else lamb[claim])
                for face, voice, finger in session + random.normal(0, 0.7, (frames, 3)):
                    rows.append(
                        {
                            "attempt": f"{claim}/{subject}/{repeat}",
                            "claim": f"p{claim}",
                            "subject": f"p{subject}",
                            "label": "genuine" if same else "impostor",
                            "face": round(0.2 + face / 8, 5),
                            "voice": round(50 + 10 * voice, 3),
                            "finger": round(np.exp(-finger / 3), 5),
                        }
                    )
    return rows


def rates(decisions):
    """FAR and FRR of decisions on `trials`."""
    accepted = np.array([d["outcome"] == "accept" for d in decisions])
    genuine = np.array([len(set(d["attempt"].split("/")[:2])) == 1 for d in decisions])
    return accepted[~genuine].mean(), 1 - accepted[genuine].mean()
