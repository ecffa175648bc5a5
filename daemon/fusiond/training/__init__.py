"""Learns a model from a labelled table, and certifies it. The engine applies it.

docs/training.md says what a model promises.

`train` hands the table to the trainer of its task, in `tasks/`. A trainer takes these steps:

| Module | Step |
|---|---|
| `starting_policy` | Who the experts are, and what a window is |
| `checks` | Whether the table can support a model |
| `gating`, `traits` | Which way each expert's scores point, and which cannot be believed |
| `stand_ins` | Best-case scores where an expert was not run on a kind of attempt |
| `levels` | The frame counts that get thresholds |
| `folds`, `training_set` | The windows, split by person, and the evidence pooled from them |
| `scales`, `combiners`, `logistic`, `fitted` | Fitting one recipe |
| `selection` | Choosing among recipes |
| `ceiling`, `thresholds`, `early`, `first_step` | Where to accept |
| `certify` | The finished policy through the engine, until the ceiling holds |
| `profiles`, `provenance` | What a model records of its data |
| `factors`, `kinship`, `guards` | What the other matchers must pass without each factor |
| `summary`, `staying` | What to tell the user |

Public names, by module:

- needs: Needs, labels_needed
- options: DEFAULT_FAR, DEFAULT_STOLEN_FAR, Options
- provenance: data_digest
- summary: summary
- train: train
"""
