"""The named tables that the TUI, the command line and Python all show."""
