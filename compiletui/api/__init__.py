"""The Python API. It does what the commands do, and returns tables as DataFrames."""
