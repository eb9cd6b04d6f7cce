# tpulint model.py --target 'Smooth()(f32[1, 512, 128, 128, 2])'
import flax.linen as nn


class Smooth(nn.Module):
    @nn.compact
    def __call__(self, volume):
        return nn.Conv(2, (1, 3, 3))(volume)
