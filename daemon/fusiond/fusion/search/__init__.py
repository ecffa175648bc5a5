"""Candidate lists become one person to verify in each window. See docs/rules.md."""
