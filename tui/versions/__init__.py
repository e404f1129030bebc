"""The page of a run that compares two versions of a job."""
