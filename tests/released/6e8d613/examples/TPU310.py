# tpulint model.py --target 'transform([f32[64, 8, 128]] * 64, f32[128, 128])'
def transform(cores, operator):
    return [core @ operator for core in cores]
