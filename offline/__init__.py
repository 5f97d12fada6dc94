"""Work away from live traffic: the study, ION, and the judge's training."""
