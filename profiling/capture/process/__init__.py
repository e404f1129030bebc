"""What any of our processes may need: forking, signals, locks, pauses and reporting progress."""
