"""What the daemon keeps on disk: one SQLite file of entries and decisions."""
