"""Driving a live script: finding its step, switching sides, and replaying its calls."""
