"""What `tpulint plan` computes. `search.py` decides what to trace, and `evaluation.py` traces it."""
