"""The stages that every task is made of: compiling, checking, timing, profiling and labelling.

Each is written once, against a `Target`. Start with `target.py`.
"""
