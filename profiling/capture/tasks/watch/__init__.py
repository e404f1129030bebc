"""The task that stays with a real job.

`steps.py` runs between the job's steps, and only reads clocks and counters. `observer.py` runs in a
thread of ours, samples the stacks, and does all the writing. They share a `LiveRank`.
"""
