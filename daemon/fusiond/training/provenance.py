"""Names the release and the data that made a model."""

import hashlib
import json
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
from msgspec.structs import replace

from fusiond.columns.arrays import Column
from fusiond.columns.batch import Coded
from fusiond.policy.model_file import ModelFile
from fusiond.tables.table import Table


def with_provenance(file: ModelFile, table: Table) -> ModelFile:
    return replace(file, release=version("fusiond"), data_sha256=data_digest(table))


def data_digest(table: Table) -> str:
    """Of the rows and labels as they were read, since they may come from a history or arrays."""
    digest = hashlib.sha256(json.dumps(table.classes).encode())
    for columns in (table.batch.columns(), table.facts):
        for name in sorted(columns):
            digest.update(name.encode())
            for part in _bytes_of(columns[name]):
                digest.update(part)
    return digest.hexdigest()


def _bytes_of(column: Coded | Column) -> Iterator[bytes]:
    """The same for the same values, however a reader numbered the names or made its NaNs."""
    if isinstance(column, Coded):
        place = {name: number for number, name in enumerate(sorted(column.names))}
        yield json.dumps(list(place)).encode()
        column = np.array([*map(place.__getitem__, column.names), -1])[column.codes]
    numbers = column.astype("<f8")
    numbers[np.isnan(numbers)] = np.nan
    yield numbers.tobytes()
