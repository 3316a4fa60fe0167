"""What each command that answers a question does, between its arguments and its result."""
