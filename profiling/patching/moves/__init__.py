"""One module for each kind of edit. `offers.py` says what makes a module a move."""
