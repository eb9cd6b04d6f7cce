# tpulint model.py --tpu v5e-64 --target 'layer(bf16[128, 4096], bf16[4096, 4096])' --select TPU7
def layer(x, w):
    return x @ w
