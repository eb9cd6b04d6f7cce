# tpulint model.py --target 'Stage()(bf16[32, 56, 56, 256])'
import flax.linen as nn


class Stage(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.relu(nn.Conv(160, (3, 3), dtype=x.dtype)(x))
