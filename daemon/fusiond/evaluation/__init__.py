"""Error rates of policies on labelled tables."""
