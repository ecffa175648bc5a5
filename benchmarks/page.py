"""How quickly `fusiond web` answers with a long history, beside a short one.

Usage: python benchmarks/page.py [VISITS]
"""

import http.cookiejar
import random
import statistics
import subprocess
import sys
import time
import urllib.request
from contextlib import closing

import psutil

from fusiond.backends import open_archive
from fusiond.history.labels import Statement, put_labels
from fusiond.standalone.store import SqliteStore
from fusiond.timeline import codec
from fusiond_client import request
from fusiond_client.testing import ThrowawayDaemon
from rig import eventually

POLICY = """
[window]
max_age_seconds = 600
[fusion]
task = "search"
[lockout]
enabled = false
[experts.face]
input = "similarity"
threshold = 0.6
"""
SHORT = 100
REPEATS = 10


def fill(daemon: ThrowawayDaemon, visits: int) -> None:
    """Half are labelled. Each is then stored alone, as at a door where people come one by one."""
    draw = random.Random(0)
    with daemon.expert("face", block=True) as face:
        for number in range(visits):
            scores = {name: draw.uniform(0, 0.8) for name in ("ann", "bo", "cy")}
            face.publish(f"door-{number % 5}/{number}", candidates=scores, gallery=3, end=True)

    def decided() -> int:
        return sum(request({"status": True}, daemon.endpoint)["status"]["decisions"].values())

    eventually(lambda: decided() == visits)
    daemon.kill()
    with open_archive(daemon.config) as archive:
        put_labels(archive, [Statement(id_, "attack") for id_ in range(1, visits, 2)])
    with closing(SqliteStore(daemon.state_dir)) as store:
        pages = list(store.decisions())
        with store.transaction() as db:
            ((now,),) = db.execute("SELECT max(now) FROM pages")
            db.execute("DELETE FROM pages")
            alone = (page[row : row + 1] for page in pages for row in range(len(page)))
            rows = ((int(one.id[0]), now, codec.encode_decisions(one)) for one in alone)
            db.executemany("INSERT INTO pages VALUES (?, ?, ?)", rows)
    daemon.start()


def measure(visits: int) -> dict[str, float]:
    with ThrowawayDaemon(POLICY) as daemon:
        fill(daemon, visits)
        command = ["fusiond", "web", "-c", str(daemon.config), "--listen", "http://127.0.0.1:0"]
        with subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.PIPE) as web:
            try:
                link = web.stdout.readline().split()[1].decode()
                return requests(psutil.Process(web.pid), link, visits)
            finally:
                web.terminate()


def requests(web: psutil.Process, link: str, visits: int) -> dict[str, float]:
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar()),
    )
    opener.addheaders = [("Origin", link.split("/login")[0])]
    root = opener.open(link).url

    def ask(path: str, form: bytes | None = None) -> bytes:
        with opener.open(root + path, form) as response:
            return response.read()

    def cpu() -> float:
        return sum(web.cpu_times()[:2])

    while b"<article" not in ask(""):
        time.sleep(1)
    figures = {"start, CPU s": cpu()}
    asked = {
        "the list": lambda _: ask(""),
        "a filter that matches nothing": lambda _: ask("?person=nobody"),
        "the oldest page": lambda _: ask("?before=26"),
        "one visit's plots": lambda n: ask(f"visits/{visits - n}"),
        "a label, then the list": lambda n: ask(f"visits/{n + 1}/label", b"answer=genuine:di"),
    }
    for name, once in asked.items():
        before = cpu()
        took = []
        for number in range(REPEATS):
            began = time.perf_counter()
            once(number)
            took.append(time.perf_counter() - began)
        figures[f"{name}, CPU ms"] = 1e3 * (cpu() - before) / REPEATS
        figures[f"{name}, median ms"] = 1e3 * statistics.median(took)
    return figures | {"memory, MB": web.memory_info().rss / 1e6}


if __name__ == "__main__":
    many = int(sys.argv[1]) if sys.argv[1:] else 100_000
    short, long = measure(SHORT), measure(many)
    print(f"{'visits':44}{SHORT:>9,}{many:>9,}{'ratio':>9}")
    for name, figure in short.items():
        print(f"{name:44}{figure:9.1f}{long[name]:9.1f}{long[name] / figure:9.1f}")
