"""A streaming biometric fusion daemon."""
