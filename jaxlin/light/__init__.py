"""Light fits: the usual case of a direct call on a CPU, with little or nothing to compile.

BLAS reads `X` in place and the host keeps the books. A light fit meets the proof and the tolerance
of the solver that it stands for, or else it declines, and the whole program is compiled after all.
"""
