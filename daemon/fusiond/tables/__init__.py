"""Tables of observations, as people save them, to and from the columns of the engine."""
