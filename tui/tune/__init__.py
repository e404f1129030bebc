"""The page of a tuning: its candidates as they are tried, and its patch or code to paste."""
