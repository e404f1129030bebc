"""What is done with a workload or a script: measuring it, bisecting it, looking into a kernel."""
