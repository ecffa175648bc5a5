"""Gives stored decisions to those who ask for them."""
