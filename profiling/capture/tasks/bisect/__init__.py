"""Finding where a backend departs from eager, at which stage, and what cures it."""
