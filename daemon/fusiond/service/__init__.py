"""The daemon around the engine: sockets, validation, the store and metrics."""
