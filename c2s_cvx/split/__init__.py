"""SPLIT: multiplicative sparse feature decomposition for multi-view multi-task learning."""
