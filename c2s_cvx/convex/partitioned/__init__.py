"""Problems whose rows stay in the partitions of a Dask data frame."""
