"""Recording what a script computes from its very first step, for `compiletui compare`."""
