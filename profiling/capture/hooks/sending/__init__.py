"""What it takes to send live objects, and the settings that they run under, to a worker."""
