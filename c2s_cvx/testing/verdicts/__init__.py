"""`check`: bounds on an answer's error, the report and the diagnosis."""
