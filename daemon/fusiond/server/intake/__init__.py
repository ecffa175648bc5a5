"""From messages to the rows of one commit, and the errors and acks that follow it."""
