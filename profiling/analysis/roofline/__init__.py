"""How far each kernel is from what the device can do.

`operators` and `triton` count the bytes and FLOPs that a call cannot avoid, and `model` compares
them with the device's measured peaks. MFU has counts and peaks of its own, in `convention` and
`data_sheet`.
"""
