"""Frames in and out, and the bounds on what a peer's connections may use."""
