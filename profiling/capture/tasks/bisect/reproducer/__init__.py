"""Writing the smallest failing part as a script that needs only torch."""
