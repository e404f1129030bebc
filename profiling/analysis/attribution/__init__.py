"""Finding the module and source line behind each kernel of one profile.

`labelled_step` reads the labelled step into units: operator calls and compiled call sites.
`label_transfer` copies those labels to the profiled steps, whose times are the ones reported.
`matmul_fixup`, `operand_copies` and `ordering` correct or replace the compiler's provenance.

A kernel's line is the innermost frame outside torch and the standard library, so the lines of
torchvision and transformers count. In backward a kernel has the line of its forward operator,
unless the model's own code is running, as in a checkpoint's recomputation. The work of a custom
operator or a user's Triton kernel is on the line that calls it.

A kernel is either placed rightly or left unmatched. One in a compiled graph that has no provenance
never gets the line of the call around it, or of the kernel before it. Nor does one whose name is
not the one at its call site.
"""
