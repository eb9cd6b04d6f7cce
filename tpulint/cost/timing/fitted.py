"""The constants that are fitted to times measured on TPUs. `benchmarks/measured.py --fit` finds them again.

Each chip's share of its peak rates is in `hardware/chips.py`.
"""

START_UP_SECONDS = 1.9e-6
"""To launch a kernel and fetch its first tiles. The compiler rates the least of kernels at 1,000 to 2,000 cycles."""
GRID_STEP_SECONDS = 0.35e-6
"""The least that a step of a Pallas grid takes: to work out its indices, and to start and await its copies."""
FUSED_OPERAND_SHARE = 0.11
"""What a matmul loses if its kernel computes an operand, which it does again for each tile of the result."""
FLOPS_PER_STALLED_BYTE = 2500.0
"""In a matmul that streams both operands from HBM: for so many FLOPs, the MXU waits for one byte."""
LANE_REDUCTION_SLOTS = 2200.0
"""For each row that is reduced across the lanes, which takes the cross-lane unit."""
INDEX_SECONDS = 4.3e-9
"""For each index of a gather or a scatter, since the core issues its loads one by one."""
UNHIDDEN_SHARE = 0.55
"""Of a collective that overlaps with work. The two compete for the core and for HBM."""
TORUS_SHARE = 0.8
"""Of its links' rate, for a collective over several axes of the torus, whose stages wait for each other."""
SPARSE_CORE_LAUNCH_SECONDS = 10e-6
"""To hand a collective to a SparseCore, and to learn that it is done."""
