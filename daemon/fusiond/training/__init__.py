"""Learns a model from labelled windows. The engine applies it."""
