"""The papers' tables and figures. Run each as `python -m reference.experiments.NAME`."""
