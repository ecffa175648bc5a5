"""Verification's figures as tables of text."""

from collections.abc import Iterator

from fusiond.evaluation.results import Figures, TextTable
from fusiond.evaluation.sessions import session_cells
from fusiond.evaluation.tasks.cells import by_group, effort, title, with_interval
from fusiond.terminal import number, percent

_MOST_COLUMNS = 8


def text_tables(figures: Figures) -> Iterator[TextTable]:
    systems = figures["systems"]
    frames = " / ".join(systems[-1]["frames"])
    yield TextTable.of(
        f"At each one's threshold, with 95% intervals; frames are {frames}",
        [(title(system), _decisions(system)) for system in systems],
    )
    costs = figures["costs"]
    yield TextTable.of(
        f"Over all thresholds; DCF with {percent(costs['genuine_share'])} genuine, and costs of "
        f"{costs['miss']:g} a miss and {costs['false_accept']:g} a false accept",
        [(title(system), _separation(system, figures)) for system in systems],
    )
    if figures["windows"]["attack"]:
        yield from _attack_tables(systems)
    experts = [system for system in systems if system["kind"] == "expert"]
    if experts:
        rows = [(expert["name"], _thresholds(expert, figures)) for expert in experts]
        yield TextTable.of("Thresholds in each expert's own units, on this table alone", rows)
    if figures.get("groups"):
        yield by_group("By group", figures, _group)
    if "steps" in figures:
        steps = [
            (step, {name: percent(share) for name, share in shares.items()})
            for step, shares in figures["steps"].items()
        ]
        yield TextTable.of("Members, by the step at which they finish", steps)
    if "sessions" in figures:
        yield _sessions(figures["sessions"])


def _decisions(system: Figures) -> dict[str, str]:
    cells = {"FAR": with_interval(system, "far"), "FRR": with_interval(system, "frr")}
    if "attack" in system["frames"]:
        cells["attacks accepted"] = percent(system["attack_accept_rate"])
    return cells | effort(system)


def _group(system: Figures) -> dict[str, str]:
    return _decisions(system) | {"EER": percent(system["eer"])}


def _separation(system: Figures, figures: Figures) -> dict[str, str]:
    cells = {"against": f"{system['against']}s"} if figures["windows"]["attack"] else {}
    cells["EER"] = percent(system["eer"])
    for far, frr in system["frr_at_far"].items():
        cells[f"FRR at {percent(float(far))}"] = percent(frr)
    titles = {"minDCF": "min_dcf", "actDCF": "act_dcf", "minCllr": "min_cllr", "Cllr": "cllr"}
    return cells | {shown: number(system[name]) for shown, name in titles.items()}


def _attack_tables(systems: list[Figures]) -> Iterator[TextTable]:
    rows = []
    for system in systems:
        cells = {
            "EER": percent(system["attack_eer"]),
            "worst APCER": percent(system["apcer"]),
            "BPCER": percent(system["bpcer"]),
        }
        for apcer, bpcer in system["bpcer_at_apcer"].items():
            cells[f"BPCER at {percent(float(apcer))}"] = percent(bpcer)
        rows.append((title(system), cells))
    yield TextTable.of("Against attacks; a raw score is cut at its EER", rows)

    types = systems[-1]["attack_types"]
    shown = [system for system in systems if system["kind"] != "rule"][-_MOST_COLUMNS:]
    if len(types) > 1:
        lines = []
        for name, found in types.items():
            apcers = [percent(system["attack_types"][name]["apcer"]) for system in shown]
            lines.append([name, f"{found['windows']:,}", *apcers])
        yield TextTable("APCER by type of attack", ["", "windows", *map(title, shown)], lines)


def _thresholds(expert: Figures, figures: Figures) -> dict[str, str]:
    def exact(threshold: float | None) -> str:
        """More figures than a rate gets, since people copy these."""
        return "-" if threshold is None else f"{threshold:.7g}"

    cells = {"accepts": expert["accepts"], "at the EER": exact(expert["eer_threshold"])}
    for far, threshold in expert["threshold_at_far"].items():
        cells[f"at FAR {percent(float(far))}"] = exact(threshold)
    of_model = figures["model_threshold"]
    if of_model and of_model["expert"] == expert["name"]:
        cells["the model's"] = exact(of_model["threshold"])
    return cells


def _sessions(sessions: Figures) -> TextTable:
    title = (
        f"Sessions: {sessions['owner_sessions']:,} with an owner, for "
        f"{number(sessions['owner_hours'])} hours, and {sessions['impostor_sessions']:,} with an "
        "intruder"
    )
    cells = session_cells(sessions)
    return TextTable(title, list(cells), [list(cells.values())])
