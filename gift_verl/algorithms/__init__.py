"""One file for each algorithm. `base.py` says what an algorithm is, and `lookup.py` finds the one that is asked for."""
