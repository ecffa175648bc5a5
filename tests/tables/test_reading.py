import gzip
import os
from random import Random

import pytest

from commands import json_from, refusal, rows_from, run
from fusiond import limits
from fusiond.errors import InputError
from fusiond.tables.read import read_files
from fusiond.tables.request import TableFiles
from seeding import seeds

CLEAN = "attempt,claim,face,voice\na,ann,0.9,0.75\na,ann,0.7,\nb,bo,0.25,0.125\n"
LONG = "attempt,claim,expert,score\na,ann,face,.9\na,ann,voice,.75\na,ann,face,.7\nb,bo,face,.25\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        LONG + "b,bo,voice,.125\n",
        LONG + "b,bo,VOICE,.125\n",
        CLEAN.replace("\n", ",\n").replace("voice,", "voice"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("attempt,claim,face", "Attempt,CLAIM,Face"),
        "Scores of door 1,,,\nExported,2027-01-01,,\n,,,\n" + CLEAN,
        "\n" + CLEAN.replace("\nb", "\n\n,,,\nb") + ",,,\n\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("0.7,", "70%,N/A").replace("0.9", '"9e-1"'),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_decisions(saved, content):
    expected = rows_from("replay", saved(CLEAN, "clean.csv"))
    assert [float(row["score"]) for row in expected] == [0.775, 0.1875]
    assert rows_from("replay", saved(content)) == expected


def test_gzip_goes_both_ways(saved, tmp_path):
    run("replay", saved(gzip.compress(CLEAN.encode()), "t.csv.gz"), "-o", tmp_path / "out.csv.gz")
    assert b"above_threshold" in gzip.decompress((tmp_path / "out.csv.gz").read_bytes())
    assert "unpacks to over" in refusal("replay", saved(gzip.compress(bytes(80 << 20), 9), "b.gz"))


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("", "no header"),
        ("attempt,face\n", "no rows"),
        ("time,face\n46404.416782,.5\n46404.416794,.5\n", "a spreadsheet's days"),
        (CLEAN + "c,cy,0.5,oops\n", "line 5: voice is 'oops'"),
        (CLEAN + "c,cy,1.5,0.5\n", "line 5, face: score must be a probability"),
        (CLEAN + "c,cy,inf,0.5\n", "line 5, face: score must be a finite"),
        (CLEAN + ",cy,0.5,0.5\n", "line 5: attempt is empty"),
        (CLEAN + "c,cy,0,5,0,5\n", "line 5: 6 cells"),
        (CLEAN + 'c,"cy,0.5,0.5\n', "line 5: a quote"),
        (CLEAN.replace(",", ";").replace("0.9", "0,9"), "decimal points too"),
        ('attempt,face\na,"1,234"\n', "thousands"),
        (CLEAN.replace("voice", "FACE"), "2 columns named 'face'"),
        (CLEAN.replace("voice", "face.densty"), "did you mean 'density'"),
        (CLEAN.replace("ann", "Zoë").encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("time,face\n01/02/2027 10:00:00,0.5\n", "day and month are unclear"),
        ("time,face\n1800000000000,0.5\n", "too large to be seconds"),
        ("a:x,a:y,b:x\n.5,.5,1\n", "b:y is missing"),
        ("a:x,a:y\n.5,.6\n", "line 2, a: posterior must sum to 1"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(saved, content, named):
    message = refusal("replay", saved(content))
    assert "t.csv" in message
    assert named in message


@pytest.mark.parametrize(
    "form",
    [
        "2027-01-13T10:00:0{}Z",
        "2027-01-13 11:00:0{}+01:00",
        "13.01.2027 10:00:0{}",
        "1/13/2027 10:00:0{} AM",
    ],
)
def test_times_in_any_spelling_and_order_cut_windows(saved, form):
    lines = [f"{form.format(second)},a,0.1" for second in (5, 0, 1)]
    rows = rows_from("replay", saved("\n".join(["time,attempt,face", *lines])))
    assert [(float(r["time"]), r["observations"]) for r in rows] == [
        (1799834403, "2"),
        (1799834408, "1"),
    ]


def test_without_an_attempt_column_each_row_is_one(saved):
    rows = rows_from("replay", saved("face,voice,claim\n.9,.9,ann\n,,bo\n.1,.1,cy\n"))
    assert [row["outcome"] for row in rows] == ["accept", "undecided", "reject"]


def test_the_fields_formats_join_on_their_ids(saved):
    four = saved("# comment\nann ann s1 7.5\nann  bo\ts2 -1\nann attack s3 5\n", "face.txt")
    bob = "probe_key,probe_subject_id,bio_ref_subject_id,probe_attack_type,score\n"
    bob = saved(bob + "s2,bo,ann,,3\ns3,ann,ann,print,4\ns1,ann,ann,,9\n", "finger.csv")
    figures = json_from("eval", f"face={four}", f"finger={bob}")
    assert figures["windows"] == {"impostor": 1, "genuine": 1, "attack": 1}
    assert [(s["name"], s["eer"]) for s in figures["systems"]] == [("face", 0), ("finger", 0)]
    five = saved("ann m1 ann s1 2\nann m2 ann s1 3\nann m1 bo s2 0\n", "five.txt")
    assert json_from("eval", five)["windows"]["genuine"] == 2
    assert "no attempt in common" in refusal("eval", f"a={four}", f"b={five}")


@pytest.mark.parametrize("place", range(3))
def test_a_file_that_shares_no_attempt_is_named_wherever_it_stands(saved, place):
    files = [saved(f"attempt,{name}\n1,0.9\n", f"{name}.csv") for name in ("face", "voice")]
    files.insert(place, saved("attempt,finger\nx1,0.9\n", "odd.csv"))
    assert "odd.csv and " in refusal("replay", *files)


def test_ids_stay_text_in_a_spreadsheet_and_read_back(saved, tmp_path):
    table = saved("attempt,claim,face\n=cmd(),@x,0.9\n-5,+a,0.9\n")
    rows = rows_from("replay", table)
    assert [(r["attempt"], r["claim"]) for r in rows] == [("'=cmd()", "'@x"), ("-5", "'+a")]
    assert read_files(TableFiles([saved("attempt,face\n'=cmd(),0.9\n")])).batch.attempt.names == [
        "=cmd()"
    ]


@pytest.mark.parametrize("seed", seeds(range(4), quick=1))
def test_fuzzing_the_reader_gives_a_table_or_a_message(saved, seed):
    random, outcomes = Random(seed), set()
    samples = [CLEAN, LONG, "time,a:x,a:y,end\n2027-01-01 10:00,.5,.5,true\n", "a a s 1\na b t 2\n"]
    pieces = [
        *(bytes([c]) for c in b',;"\n\r\t :.-e\0\xff'),
        b"1e999",
        b"nan",
        b"expert",
        b"time",
        b"",
    ]
    for _ in range(150):
        content = bytearray(random.choice(samples).encode())
        for _ in range(random.randint(1, 4)):
            at = random.randrange(len(content) + 1)
            content[at : at + random.randint(0, 6)] = random.choice(pieces)
        try:
            outcomes.add(len(read_files(TableFiles([saved(bytes(content))])).batch) > 0)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_each_column_that_is_left_out_is_named(saved):
    table = saved("face,pin,site,blank\n0.9,TRUE,10.0.0.1,\n0.2,FALSE,10.0.0.2,\n")
    assert read_files(TableFiles([table])).batch.expert.names == ["face"]
    said = run("replay", table).stderr
    assert all(name in said for name in ("pin", "site", "blank"))


def test_a_pipe_is_held_to_the_limit_of_a_file(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", len(CLEAN) - 1)
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "w") as pipe:
            pipe.write(CLEAN)
        assert "is larger than" in refusal("replay", f"/dev/fd/{reading}")
