"""The field's score formats, which name a trial by its people and samples."""

from dataclasses import replace

import polars as pl

from fusiond.tables.sheet import Sheet

_PROBES = ("probe_key", "probe_template_id")
_REFERENCES = ("bio_ref_key", "bio_ref_template_id")


def standardised(sheet: Sheet) -> Sheet:
    """A sheet in one of those formats, with fusiond's columns. Any other is left as it is."""
    names = set(sheet.cells.columns)

    def text(name: str) -> pl.Expr:
        return pl.col(name).str.strip_chars()

    probe = next((name for name in _PROBES if name in names), None)
    if {"claimed_id", "real_id", "test_label", "score"} <= names:
        claim, subject = text("claimed_id"), text("real_id")
        ids = ["claimed_id", *(["model_label"] if "model_label" in names else []), "test_label"]
        attack = subject.str.to_lowercase().str.starts_with("attack")
    elif probe and {"bio_ref_subject_id", "probe_subject_id", "score"} <= names:
        claim, subject = text("bio_ref_subject_id"), text("probe_subject_id")
        ids = ["bio_ref_subject_id", *[name for name in _REFERENCES if name in names][:1], probe]
        attack = pl.lit(False)
        if "probe_attack_type" in names:
            kind = text("probe_attack_type").str.to_lowercase().fill_null("")
            attack = ~kind.is_in(["", "none", "nan"])
    else:
        return sheet
    label = pl.when(attack).then(pl.lit("attack")).when(claim == subject).then(pl.lit("genuine"))
    cells = sheet.cells.select(
        pl.concat_str(map(text, ids), separator="/").alias("attempt"),
        claim.alias("claim"),
        subject.alias("subject"),
        label.when(claim != subject).then(pl.lit("impostor")).alias("label"),
        "score",
    )
    return replace(sheet, cells=cells, spelling={name: name for name in cells.columns})
