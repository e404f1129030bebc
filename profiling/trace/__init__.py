"""Chrome traces in and out, as columns."""
