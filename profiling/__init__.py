"""Everything between a request and a table: capture, run folders, traces, analysis, views."""
