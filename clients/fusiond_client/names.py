"""The one rule for when two names are the same person.

Galleries, lists, claims, lockout, locks, `forget` and tables all go by it. Names are stored and
shown as they were sent, and only compared by their keys.
"""

import unicodedata

# Fillers and variation selectors show as nothing too, but are not classed as format characters.
_UNSEEN = frozenset(
    map(chr, [0x34F, 0x115F, 0x1160, *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)])
)


def name_key(name: str) -> str:
    """One key for forms that differ in case, Unicode form, outer spaces or invisible characters.

    >>> name_key(" JOSE\\N{COMBINING ACUTE ACCENT}\\N{ZERO WIDTH SPACE}")
    'josé'
    """
    if name.isascii():
        return name.strip().lower()
    # Folding can undo a normal form, and the reverse, so both are done twice.
    folded = name
    for _ in range(2):
        folded = unicodedata.normalize("NFKD", folded).casefold()
    seen = (c for c in folded if unicodedata.category(c) != "Cf" and c not in _UNSEEN)
    return unicodedata.normalize("NFKC", "".join(seen)).strip()
