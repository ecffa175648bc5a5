from pathlib import Path

import pytest
from click.testing import CliRunner

from fusiond.cli import main
from fusiond.config import load_config, read_settings
from fusiond.errors import InputError

FACE = "[experts.face]\n"


@pytest.mark.parametrize(
    ("toml", "named"),
    [
        ("", "no experts"),
        ("[experts.face\n", "line 1"),
        (FACE + "wieght = 2", "experts.face.wieght: did you mean 'weight'?"),
        (FACE + "[windwo]", "did you mean 'window'?"),
        (FACE + 'weight = "heavy"', "experts.face.weight"),
        (FACE + "weight = nan", "experts.face.weight"),
        (FACE + "weight = -1", "experts.face: weight"),
        (FACE + 'role = "livness"', "did you mean 'liveness'?"),
        (FACE + 'input = "distance"', "threshold"),
        (FACE + 'role = "shared"', "shared_product"),
        (FACE + "threshold = 0.9", "only a liveness expert"),
        (FACE + '[fusion]\nrule = "summ"', "did you mean 'sum'?"),
        (FACE + "[fusion]\nthreshold = 50", "fusion.threshold"),
        (FACE + "[fusion]\nmin_experts = 2", "min_experts"),
        (FACE + "[fusion]\nstay_threshold = 0.4", "sliding"),
        (FACE + "[fusion]\nexpert_priors = [0.5, 0.6]", "add up to 1"),
        (FACE + '[fusion]\nclasses = ["genuine", "impostor"]', "in that order"),
        (FACE + '[window]\nkind = "sliding"', "hop_seconds"),
        (FACE + "[window]\nseconds = inf", "window.seconds"),
        (FACE + '[daemon]\nendpoint = "ipc://@anyone"', "daemon.endpoint"),
        (FACE + f'[daemon]\nendpoint = "ipc://{"x" * 120}"', "107 bytes"),
        (FACE + '[daemon]\nmetrics = "9747"', "daemon.metrics"),
        (FACE + '[daemon]\nstate_dir = "~no-such-user/state"', "user who is not known"),
        (FACE + '[fusion]\nmodel = "a\\u0000b"', "is not a path"),
        ("experts = 3", "experts"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, monkeypatch, toml, named):
    monkeypatch.setenv("XDG_STATE_HOME", "/nonexistent")
    (tmp_path / "bad.toml").write_text(toml)
    result = CliRunner().invoke(main, ["check", "-c", str(tmp_path / "bad.toml")])
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert "bad.toml" in result.output
    assert named in result.output


def test_paths_start_at_the_files_folder(site):
    site.config_path.write_text(
        '\ufeff[daemon]\nstate_dir = "s"\nendpoint = "ipc://x/sock"\n' + FACE
    )
    config = load_config(site.config_path)
    assert (config.state_dir, config.endpoints) == (
        site.folder / "s",
        (f"ipc://{site.folder}/x/sock",),
    )


def test_every_shipped_policy_loads():
    paths = list((Path(__file__).parents[1] / "config").glob("*.toml"))
    assert paths
    assert all(load_config(path).routes.experts for path in paths)


BUILDING = """
[lockout]
failures = 3
[policies.lab]
prefix = "lab/"
[policies.lab.experts.face]
[policies.vault]
prefix = "lab/vault/"
[policies.vault.lockout]
failures = 1
[policies.vault.experts.iris]
"""


def routes_of(toml, folder):
    (folder / "site.toml").write_text(toml)
    return read_settings(folder / "site.toml").routes()


def test_the_longest_prefix_chooses_the_policy(tmp_path):
    routes = routes_of("[experts.face]" + BUILDING, tmp_path)
    attempts = ["lab/1", "lab", "lab/vault", "lab/vault/7", "lab/vaults", "labs/1", "front"]
    chosen = [routes[number].name for number in routes.numbers(attempts)]
    assert chosen == ["lab", "lab", "vault", "vault", "lab", "default", "default"]
    assert [route.policy.lockout.failures for route in routes] == [3, 3, 1]


def test_with_no_top_level_policy_other_attempts_have_none(tmp_path):
    assert routes_of(BUILDING, tmp_path).route_of("front") is None


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        (BUILDING.replace("lab/vault/", "lab/"), "the same prefix"),
        (BUILDING.replace("policies.lab", "policies.default"), "not 'default'"),
        (BUILDING.replace('prefix = "lab/"', ""), "prefix"),
        (BUILDING.replace("[policies.lab.experts.face]", ""), "policies.lab: no experts"),
        (BUILDING + "[policies.lab.fusion]\ntreshold = 0.9", "policies.lab.fusion.treshold"),
        ("[fusion]\nthreshold = 0.9" + BUILDING, "belong to no policy"),
    ],
)
def test_a_mistake_in_a_named_policy_is_refused(toml, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        routes_of(toml, tmp_path)
