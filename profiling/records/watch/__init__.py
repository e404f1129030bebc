"""What `compiletui watch` saves about a long job. `folder.py` names the files."""
