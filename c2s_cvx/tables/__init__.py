"""Tables: reading and writing them, what their columns mean, and one standardisation."""
