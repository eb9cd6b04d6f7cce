import os
import sysconfig

import flax
import jax


def test_the_source_rules_get_through_jax_flax_and_the_standard_library(project):
    folders = [*jax.__path__, *flax.__path__, sysconfig.get_path("stdlib")]
    files = [
        os.path.join(folder, name)
        for root in folders
        for folder, _, names in os.walk(root)
        for name in names
        if name.endswith(".py") and "site-packages" not in os.path.relpath(folder, root)
    ]
    # All of them would take minutes.
    sample = sorted(files)[::10]
    result = project.check("--no-trace", "--no-cache", "--isolated", *sample)
    assert (len(sample) > 100, result.report["problems"]) == (True, [])
    assert result.findings("TPU001") == []
    # Python's own tests hold files that are broken on purpose.
    assert all({"test", "tests"} & {*each["path"].split("/")} for each in result.findings("TPU002"))
