"""Starting `compiletui compare`, and finding the files in which its two versions differ."""
