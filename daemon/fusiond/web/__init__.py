"""`fusiond web`: a page of who came, on which to say who it really was. See docs/history.md.

It is a process of its own that reads the store, as the other commands do.

| Module | Its one job |
|---|---|
| `access` | Who may see the page, and act on it |
| `app` | The routes |
| `desk` | The store, and the one thread that uses it |
| `visits` | The index that keeps the list quick |
| `cards`, `plots`, `health` | What the templates show |

Public names, by module:

- access: Login
- app: page
"""
