# tpulint model.py --tpu v6e --target 'embed(f32[4000000, 128], i32[16384, 26])'
def embed(table, ids):
    return table[ids].sum(1)
