# tpulint model.py --target 'Tagger()(i32[8, 17:512])'
import flax.linen as nn


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        return nn.Dense(4096)(nn.Embed(8192, 1024)(tokens))
