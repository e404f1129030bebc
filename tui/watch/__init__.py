"""The page of a watched job."""
