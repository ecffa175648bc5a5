"""Which of a door's sensors are not heard."""

from fusiond.config import load_config
from fusiond.keys import Key
from fusiond.server.monitoring.sensors import Sensors

POLICY = '[experts.face]\n[experts.voice]\n[experts.trial]\nrole = "shadow"\n'
KEYS = {
    "front": Key("front", "", ("face",), write=("front/",), read=()),
    "lock": Key("lock", "", (), write=(), read=("lab/",)),
}


def test_a_heartbeat_counts_only_where_its_key_may_write_and_only_for_a_while(tmp_path):
    (tmp_path / "site.toml").write_text(POLICY)
    routes = load_config(tmp_path / "site.toml").routes
    sensors = Sensors()
    sensors.heartbeat("face", ("front", b"1"), now=0)
    sensors.heartbeat("voice", ("", b"2"), now=5)
    doors = ["front", "front-2", "lab"]
    assert sensors.silent(doors, routes, KEYS, "") == {
        "front": [],
        "front-2": ["face"],
        "lab": ["face"],
    }
    assert sensors.silent(doors, routes, KEYS, "lock") == {"lab": ["face"]}
    sensors.tick(KEYS, now=11)
    assert sensors.silent(["front"], routes, KEYS, "") == {"front": ["face"]}
