"""The hierarchical regressor, classifier and ranker."""
