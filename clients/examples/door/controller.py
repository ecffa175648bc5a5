"""Opens door 1 on an accept, and on nothing else.   Usage: controller.py"""

from fusiond_client import Reader

with Reader(prefix="door-1/") as reader:
    print("door-1 is watching", flush=True)
    for decision in reader:
        if decision.accepted:  # false once the accept has expired
            print(f"open for {decision.claim!r}", flush=True)
        else:
            print(f"stay shut: {decision.outcome}, {decision.reason}", flush=True)
