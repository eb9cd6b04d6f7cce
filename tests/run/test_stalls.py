def observed(result, code):
    return {f["line"]: f for f in result.findings(code) if f["basis"] == "observed"}


def test_reads_on_every_step_are_counted_and_rare_or_late_ones_are_quiet(project):
    project.script("""
        for i in range(10):
            float(step(x).sum())
        for i in range(10):
            step(x)[0, 0].item()
        for i in range(10):
            np.asarray(step(x))
        for i in range(10):
            print(step(x))
        for i in range(10):
            if step(x)[0, 0] > 1e9:
                break
        for i in range(10):
            jax.device_get({"loss": step(x)})
        for i in range(10):
            step(x).block_until_ready()
        for i in range(100):
            y = step(x)
            if i % 10 == 0:
                print(y)
        kept = [step(x) for i in range(10)]
        [np.asarray(y) for y in kept]
        for i in range(10):
            previous, y = y, step(x)
            np.asarray(previous)
        for i in range(10):
            np.asarray(step(x))  # tpulint: ignore[TPU601]
    """)
    found = observed(project.observe("train.py"), "TPU601")
    assert {line: (f["severity"], f["cost"]["how"], f["occurrences"]) for line, f in found.items()} == {
        6: ("warning", "float()", 10),
        8: ("warning", ".item()", 10),
        10: ("warning", "np.asarray", 10),
        12: ("warning", "printing", 10),
        14: ("warning", "a branch", 10),
        17: ("warning", "jax.device_get", 10),
        19: ("note", "block_until_ready", 10),
    }


def test_a_fault_that_the_source_shows_too_is_one_finding(project):
    project.script("""
        for i in range(100):
            y = step(x)
            print(y)
    """)
    assert project.check("--no-trace", "train.py").alarms == [("TPU601", 7)]
    assert [(f["line"], f["basis"]) for f in project.observe("train.py").findings("TPU6")] == [(7, "observed")]


def test_eager_ops_between_steps_are_counted_by_line(project):
    project.script("""
        params = [jnp.ones(4)] * 6
        for i in range(11):
            step(x)
            params = jax.tree.map(lambda p: p - 0.1 * p, params)
    """)
    (finding,) = project.observe("train.py").findings("TPU602")
    assert (finding["severity"], finding["line"], finding["cost"]["ops_per_step"]) == ("warning", 8, 12)
    assert finding["cost"]["ops"] == 120


def test_keys_and_transfers_are_no_eager_work(project):
    project.script("""
        key = jax.random.key(0)
        for i in range(20):
            key, own = jax.random.split(key)
            step(jax.device_put(jnp.asarray(x)))
    """)
    assert project.observe("train.py").findings() == []


def test_an_eager_mask_compiles_for_each_size(project):
    project.script("""
        values = jnp.arange(32)
        for i in range(1, 13):
            step(x)
            jnp.nonzero(values < i)
    """)
    (finding,) = observed(project.observe("train.py"), "TPU2").values()
    assert (finding["code"], finding["line"], finding["cost"]["compiles"]) == ("TPU201", 8, 12)
