"""What clients may send, and how a frame becomes a typed message. Nothing here has state."""
