"""Compiling the training path of a script, and leaving its model as it is."""
