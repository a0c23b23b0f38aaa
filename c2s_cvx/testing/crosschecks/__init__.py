"""`crosscheck`: running a solver over hard cases."""
