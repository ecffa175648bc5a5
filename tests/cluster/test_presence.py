from fusiond.cluster.presence import SharedPresence
from fusiond.cluster.records import Announcement


def test_rows_under_a_number_that_is_given_out_again_are_not_taken_as_judged():
    presence = SharedPresence()
    presence.wrote(0, 100, now=1.0)
    assert presence.should_ask(0, 100)
    presence.hear(Announcement(0, 100, []), now=1.1)
    assert presence.awaited(0, 2.0) is None

    presence.wrote(0, 91, now=3.0)  # JetStream has lost the inbox's last ten messages
    assert presence.awaited(0, 4.0) == 91
    assert presence.should_ask(0, 91)
    presence.hear(Announcement(0, 92, []), now=4.1)
    assert presence.awaited(0, 5.0) is None
