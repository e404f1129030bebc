"""The scratch layer: a command reads the user's files and its own writes, which are thrown away.

`choosing.py` finds a kind of layer that works here, and `layer.py` makes one for each launch.
`mount.py` and `enter.py` run just before the command, and put it on the layer. Everything here
needs only the standard library.
"""
