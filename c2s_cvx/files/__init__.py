"""Reading and writing problems, answers, tables and models."""
