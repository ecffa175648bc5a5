"""`fusiond demo`: real speakers, three expert processes and a real daemon."""
