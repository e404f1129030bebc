"""The run folder's format, as standard-library dataclasses shared by writer and readers."""
