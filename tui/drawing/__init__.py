"""Text, colours and small charts, as lines of inked spans. Nothing here knows a widget."""
