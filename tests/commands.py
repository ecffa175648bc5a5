"""Runs the command line as a user would, and reads back what it writes."""

import csv
import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from fusiond.cli import main
from rig import program

ROOT = Path(__file__).parents[1]


def _invoke(arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run(*arguments):
    result = _invoke(arguments)
    assert result.exit_code == 0, result.output
    return result


def refusal(*arguments):
    """The message of a command that fails cleanly."""
    result = _invoke(arguments)
    assert result.exit_code in (1, 2), result.output
    return result.stderr


def rows_from(*arguments):
    return list(csv.DictReader(io.StringIO(run(*arguments).stdout)))


def json_from(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def needs(name):
    return pytest.mark.skipif(not program(name), reason=f"{name} is not installed")
