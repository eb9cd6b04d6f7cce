"""TPU706."""

MODEL = """
    from jax import lax
    P, mesh = jax.sharding.PartitionSpec, jax.make_mesh((8,), ("x",), (jax.sharding.AxisType.Auto,))
    def pin(x, *spec):
        return lax.with_sharding_constraint(x, jax.NamedSharding(mesh, P(*spec)))
    def per_device(*specs):
        return jax.shard_map(mesh=mesh, in_specs=specs, out_specs=P(), check_vma=False)
    @per_device(P("x"), P(None, "x"))
    def gathered_each_time(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh((h + x) @ lax.all_gather(w, "x", tiled=True)), None), xs[0], xs)[0]
    @per_device(P(), P(None, "x"))
    def summed_each_time(w, xs):
        return lax.scan(lambda total, x: (total + lax.psum(x.T @ (x @ w), "x") / 8, None), w, xs)[0]
    def over_the_split_axis(w, xs):
        return lax.map(lambda x: jnp.tanh(x @ pin(w)) @ w, pin(xs, "x"))
    def split_recurrence(w, xs):
        w = pin(w, "x")
        return lax.scan(lambda h, x: (pin(jnp.tanh(h @ w + x)), None), xs[0], pin(xs))[0]
    def implied_sum(w, xs):
        return lax.scan(lambda total, x: (pin(total + x.T @ x), None), pin(w), pin(xs, None, "x"))[0]
    def split_batch(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ pin(w) + x), None), xs[0], pin(xs, None, "x"))[0]
    def sharded_layers(ws, x):
        return lax.scan(lambda x, w: (pin(jnp.tanh(x @ w), "x"), None), pin(x, "x"), pin(ws, None, "x"))[0]
    def wide_decoder(w, xs):
        w = pin(w, "x")
        return lax.scan(lambda h, x: (pin(jnp.tanh(h @ w + x)), None), xs[0], pin(xs))[0]
    @per_device(P(), P(None, "x"))
    def needed_sum(w, xs):
        return lax.scan(lambda w, x: (w - lax.psum(x.T @ (x @ w), "x"), None), w, xs)[0]
"""
WIDE = "(bf16[2048, 2048], bf16[64, 512, 2048])"
CALLS = [
    *(name + WIDE for name in ("gathered_each_time", "summed_each_time", "over_the_split_axis", "implied_sum")),
    *(name + WIDE for name in ("split_batch", "needed_sum")),
    "split_recurrence(bf16[256, 256], bf16[1024, 8, 256])",
    "sharded_layers(bf16[16, 2048, 2048], bf16[4096, 2048])",
    "wide_decoder(bf16[32768, 32768], bf16[64, 8, 32768])",
]


def test_only_the_collectives_that_can_be_avoided_are_reported(project):
    project.model(MODEL)
    result = project.targets(*CALLS, options=["--tpu", "v5e-8", "--select", "TPU706"])
    assert {target["status"] for target in result.targets.values()} == {"traced"}
    assert {
        each["target"].partition("(")[0]: (each["cost"]["reason"], each["severity"]) for each in result.findings()
    } == {
        "gathered_each_time": ("same", "warning"),
        "summed_each_time": ("summed", "warning"),
        "over_the_split_axis": ("split", "warning"),
        "split_recurrence": ("latency", "warning"),
        "implied_sum": ("summed", "warning"),
    }
