"""How far past a hand-written threshold a few frames must be, to be taken for a whole window.

The margin is `scale / n` after n frames, so it shrinks as they add up. Frames count no faster
than ten a second, since closer ones repeat each other. The scale is taken from the
window's own rows, and is therefore in the matcher's units, whatever those are:

- for a list of four or more, the way from the threshold down to the mean of its other names;
- for any other raw score, a multiple of the spread of its frames. It is large, since frames in a
  row differ far less than visits do. It is never less than the way down to a short list's other
  names, or with none, than a small share of the threshold;
- for a probability, a share of the way from the threshold up to 1.

A sensor that has finished, or speaks rarely, has no more frames to give. Its n is the busiest
matcher's, so that one voice clip can open the door. Any matcher's first frame may be such a clip.
"""

import numpy as np

from fusiond.columns.arrays import Bools, Floats, Ints
from fusiond.fusion.combining import Combined
from fusiond.fusion.pooling import Pooled
from fusiond.policy.pools import weighted_mean
from fusiond.policy.schema import Policy

FEWEST_FRAMES = 3
_SPREADS = 16.0
_ENOUGH_RIVALS = 3
_SHARE_OF_THRESHOLD = 0.05
_FRAME = 99_000  # microseconds
_SHARE_OF_CERTAINTY = 0.8
_RARELY = 300_000  # microseconds between a sensor's rows


def has_margin(policy: Policy, pooled: Pooled, combined: Combined) -> Bools:
    """For each window, whether all that has a hand-written threshold is clear of it."""
    own_threshold = policy.on_vendor_threshold | (policy.has_role["liveness"] & ~policy.modelled)
    count = pooled.kept.count
    matchers = policy.has_role["matcher"]
    most = count[matchers].max(0, initial=0)
    is_done = _has_no_more_to_say(pooled) | (matchers[:, None] & (count == 1))
    frames = np.maximum(np.minimum(count, _frames_in_span(pooled)), 1)
    frames = np.where(is_done, np.maximum(frames, frames[matchers].max(0, initial=1)), frames)

    value = combined.of_each_expert(pooled)
    lean = (value - policy.neutral[:, None]) * policy.direction[:, None]
    scale = np.where(
        policy.raw[:, None],
        _raw_scales(policy, pooled, is_done),
        _SHARE_OF_CERTAINTY * (1 - policy.neutral[:, None]),
    )
    falls_short = pooled.present & ~(lean > scale / frames)
    clear: Bools = falls_short[own_threshold].sum(0) == 0
    if policy.trained:
        return clear
    fused = pooled.present & (matchers & ~own_threshold)[:, None]
    fewest = np.where(fused, frames, np.inf).min(0)
    margin = _SHARE_OF_CERTAINTY * (1 - combined.threshold) / fewest
    clear &= (combined.finding.measure > combined.threshold + margin) & (most >= FEWEST_FRAMES)
    return clear


def _raw_scales(policy: Policy, pooled: Pooled, is_done: Bools) -> Floats:
    """Experts by windows. Infinite while there is nothing to tell it from."""
    kept = pooled.kept
    rows = kept.rows
    counts = kept.count.ravel()

    def mean(values: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return weighted_mean(values, kept.cells, counts, None)

    scores = kept.column("score")
    scale = _SPREADS * np.sqrt(mean((scores - mean(scores)[kept.cells]) ** 2))
    scale[(counts < FEWEST_FRAMES) & ~is_done.ravel()] = np.inf
    least = _SHARE_OF_THRESHOLD * abs(policy.neutral).repeat(kept.count.shape[1])
    if rows.candidate_score is not None:
        expert = rows.expert[kept.index]
        below = policy.neutral[expert, None] - rows.candidate_score[kept.index, 1:]
        below *= policy.direction[expert, None]
        rivals = np.count_nonzero(~np.isnan(below), axis=1)
        of_rivals = mean(np.nansum(below, axis=1) / np.maximum(rivals, 1))
        least = np.where(of_rivals > 0, of_rivals, least)
        scale[(of_rivals > 0) & (mean(rivals.astype(float)) >= _ENOUGH_RIVALS)] = 0.0
    scales: Floats = np.fmax(scale, least).reshape(kept.count.shape)
    return scales


def _frames_in_span(pooled: Pooled) -> Ints:
    """Experts by windows: how many frames would cover the time that the pooled ones do."""
    kept = pooled.kept
    if kept.rows.time is None or not len(kept.cells):
        return kept.count
    captured = kept.rows.captured[kept.index]
    first = np.full(kept.count.size, captured.max())
    last = np.full(kept.count.size, captured.min())
    np.minimum.at(first, kept.cells, captured)
    np.maximum.at(last, kept.cells, captured)
    frames: Ints = 1 + (last - first) // _FRAME
    return frames.reshape(kept.count.shape)


def _has_no_more_to_say(pooled: Pooled) -> Bools:
    """Experts by windows."""
    rows = pooled.kept.rows
    shape = pooled.kept.count.shape
    is_done = rows.ended(shape[0])
    if rows.time is not None:
        last: Ints = np.full(shape, rows.time.min(initial=0))
        np.maximum.at(last.ravel(), rows.cell, rows.captured)
        is_done |= last.max(0) - last >= _RARELY
    return is_done
