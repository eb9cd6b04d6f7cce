"""The constants that are fitted to times measured on TPUs. `benchmarks/measured.py --fit` finds them again.

Each chip's share of its peak rates is in `hardware/chips.py`.
"""

COLD_START_SECONDS = 0.95e-6
"""What a call's first kernel takes beyond any other's start-up, since nothing has fetched its first tiles."""
GRID_STEP_SECONDS = 0.35e-6
"""The least that a step of a Pallas grid takes: to work out its indices, and to start and await its copies."""
FUSED_OPERAND_SHARE = 0.14
"""What a matmul loses if its kernel computes an operand, which it does again for each tile of the result."""
FLOPS_PER_STALLED_BYTE = 2300.0
"""In a matmul that streams both operands from HBM: for so many FLOPs, the MXU waits for one byte."""
LANE_REDUCTION_SLOTS = 2200.0
"""For each row that is reduced across the lanes, which takes the cross-lane unit."""
INDEX_SECONDS = 4.3e-9
"""For each index of a gather or a scatter, since the core issues its loads one by one."""
UNHIDDEN_SHARE = 0.62
"""Of a collective that overlaps with work. The two compete for the core and for HBM."""
TORUS_SHARE = 0.8
"""Of its links' rate, for a collective around several axes of a torus, whose stages wait for each other."""
SPARSE_CORE_LAUNCH_SECONDS = 10e-6
"""To hand a collective to a SparseCore, and to learn that it is done."""
