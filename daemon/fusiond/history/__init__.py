"""Reading back, explaining and erasing what a daemon or a cluster has stored."""
