"""The views of a run that compares two versions of a job."""
