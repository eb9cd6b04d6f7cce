# tpulint model.py --target 'attend(bf16[64, 1024, 128], bf16[64, 1024, 128], bf16[64, 1024, 128])'
import jax
import numpy as np


def attend(q, k, v):
    scores = q @ k.mT / np.sqrt(128)
    return jax.nn.softmax(scores) @ v
