# tpulint model.py --target 'jax.grad(loss)(bf16[1024, 131072], bf16[8, 2048, 1024], i32[8, 2048])'
import jax


def loss(head, hidden, labels):
    logits = hidden @ head
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, head.shape[1], dtype=logits.dtype)).sum()
