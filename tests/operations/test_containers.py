"""A volume that somebody else owns, and a file that is checked before it has any state."""

from pathlib import Path

from commands import refusal, run


def test_a_volume_of_another_user_is_refused_with_what_to_do(tmp_path, monkeypatch):
    def not_the_owner(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(Path, "chmod", not_the_owner)
    config = tmp_path / "site.toml"
    config.write_text('[daemon]\nstate_dir = "volume"\n[experts.face]\n')
    add = "keys", "add", "lock", "--read", "", "--endpoint", "tcp://127.0.0.1:9746"
    said = refusal(*add, "-c", config, "-o", tmp_path / "lock.key")
    assert f"such as {tmp_path}/volume/fusiond" in said
    assert not any((tmp_path / "volume").iterdir())


def test_check_needs_no_key_and_writes_nothing(tmp_path):
    config = tmp_path / "site.toml"
    settings = 'state_dir = "state"\nendpoint = "tcp://127.0.0.1:9746"'
    config.write_text(f"[daemon]\n{settings}\n[experts.face]\n")
    said = run("check", "-c", config).stdout
    assert "is valid" in said
    assert "fusiond keys add" in said
    assert list(tmp_path.iterdir()) == [config]
