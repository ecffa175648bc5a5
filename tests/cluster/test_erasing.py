from contextlib import closing

from commands import needs
from fusiond.cluster.log import Log
from fusiond.cluster.streams import Streams


@needs("nats-server")
def test_a_record_that_is_amended_twice_leaves_neither_earlier_form_on_disk(node_for, one_server):
    streams = Streams(node_for("[experts.face]").config.cluster)
    with closing(streams.bus):
        log = Log(streams.bus, "probe", streams.meta, streams._amendments, is_followed=False)
        run = streams.bus.run
        run(log.create())
        seq = run(log.append(b"first-form" * 9))
        run(log.append(b"a neighbour"))
        run(log.amend(run(log.get(seq + 1)), b"an amended neighbour"))
        for form in (b"second-form", b"third-form"):
            run(log.amend(run(log.get(seq)), form * 9))
        assert run(log.get(seq)).body == b"third-form" * 9
    stored = b"".join(path.read_bytes() for path in one_server.folder.rglob("*.blk"))
    assert b"third-form" in stored
    assert b"first-form" not in stored
    assert b"second-form" not in stored
