"""The two kinds of `Target`: a workload that we build and call, and a script that runs itself."""
