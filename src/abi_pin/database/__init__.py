"""What is known of framework builds: the records that ship, a user's own, and the outcomes seen here."""
