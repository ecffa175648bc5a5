"""The same engine and protocol handler on NATS JetStream. docs/cluster.md says how to run it.

    any node: validate -> inbox -> its owner: engine -> journal -> decisions -> every node's readers

streams.py lists what is stored, and partition.py and decision_log.py give the rules.

Public names, by module:

- archive: ClusterArchive
- backend: ClusterBackend
- keys: shared_keys
"""

from importlib.util import find_spec

from fusiond.errors import InputError

if find_spec("nats") is None:
    raise InputError("[cluster] needs nats-py: install fusiond with its cluster extra")
