"""Trains a search from ordinary visits. docs/training.md says what it promises.

`training.tasks.search` takes these steps:

| Module | Step |
|---|---|
| `starting_policy` | Who the experts are, and which way their scores point |
| `examples` | Members' lists as they were sent, and everybody's as a stranger's |
| `scales` | How much evidence a place on each matcher's list is |
| `looks` | When to judge a window that is still open |
| `gains`, `moments` | What strangers gain, at each look and at the end |
| `ceiling`, `limits` | Where to accept, for each kind of window and size of gallery |
| `certify` | The finished policy through the engine |
| `guards` | What the other matchers must pass without each factor |
| `summary` | What to tell the user |
"""
