"""What the compiler is working on, what it repeats, and what it finds in its caches."""
