"""An expert named `face@2` takes what sensors send as `face` with the version `2`.

So two versions of a matcher are two experts, each with its own role and scale, while their sensors
and keys keep the one name.
"""

from collections.abc import Sequence

import numpy as np

from fusiond.columns.batch import Coded


def sent_as(expert: str) -> str:
    return expert.partition("@")[0]


def by_version(sent: Coded, version: Coded | None, experts: Sequence[str]) -> Coded:
    """Each row's expert: the one for its version if there is one, or else the one it names.

    >>> sent = Coded.of(["face", "face", "voice"])
    >>> by_version(sent, Coded.of(["1", "2", "2"]), ["face", "face@2", "voice"]).tolist()
    ['face', 'face@2', 'voice']
    """
    if version is None:
        return sent
    found = sent
    for expert in experts:
        name, _, wanted = expert.partition("@")
        if wanted and name in sent.names and wanted in version.names:
            own = sent.codes == sent.names.index(name)
            own &= version.codes == version.names.index(wanted)
            codes = np.where(own, len(found.names), found.codes)
            names = [*found.names, expert]
            found = Coded(names, codes).renamed(names)
    # Indexing drops a name that no row has any more.
    return sent if found is sent else found[:]
