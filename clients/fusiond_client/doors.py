"""Which door an attempt is at. Readers, lockout and the bridges all go by this."""

from collections.abc import Collection


def door_named_by(prefix: str) -> str:
    return prefix.removesuffix("/")


def door_of(attempt: str, policy_prefix: str = "", named: Collection[str] = ()) -> str:
    """The attempt up to its last slash, or all of it.

    >>> door_of("site/lab/17"), door_of("front")
    ('site/lab', 'front')

    A door's own name may hold a slash. It is kept whole if the caller has `named` it. Nor is the
    prefix of the attempt's policy ever cut, so no door gets what another's policy has decided.

    >>> door_of("lab/store", "lab/store/"), door_of("lab/cage", "lab/", named={"lab/cage"})
    ('lab/store', 'lab/cage')
    """
    door, slash, _ = attempt.rpartition("/")
    if not slash or attempt in named:
        return attempt
    return max(door, door_named_by(policy_prefix), key=len)
