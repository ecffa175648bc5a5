"""A few people are told what would help, and it does."""

from dataclasses import replace

import numpy as np
import pytest

from fusiond.columns.batch import Batch, Coded
from fusiond.errors import InputError
from galleries import Door, accepted, trained


def test_four_people_are_told_of_guests_and_guests_give_them_a_model():
    random = np.random.default_rng(0)
    door = Door(random, random.normal(size=(4, 2, 128)))
    members = door.members(30)
    with pytest.raises(InputError, match=r"stay on fixed thresholds.*guests") as refusal:
        trained(members, far=0.1)
    assert "record more" not in str(refusal.value).lower()

    guests = door.strangers(40)
    subject = Coded.join([members.facts["subject"], guests.facts["subject"]])
    both = replace(members, batch=Batch.join([members.batch, guests.batch]))
    policy = trained(replace(both, facts={"subject": subject}), far=0.1)
    assert accepted(policy, door.members(10)) > 0.8
