# tpulint model.py --select TPU4 --target 'project(bf16[8, 8192], bf16[8192, 8192])'
def project(x, w):
    return x @ w
