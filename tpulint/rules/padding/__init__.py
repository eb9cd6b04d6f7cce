"""TPU1: sizes that the MXU or the tiles in memory pad."""
