LAYERS = """
    def wide(x, w):
        return x @ w  # tpulint: ignore[TPU101, TPU305]
    def unreached(x, w):
        return x @ w  # tpulint: ignore[TPU101]
    NAME = "x"  # tpulint: ignore[TPU999]
"""
TARGET = "[[tool.tpulint.targets]]\nfile = 'model.py'\ncall = 'wide(bf16[1024, {0}], bf16[{0}, 1024])'\n"


def unused(project, *arguments):
    return sorted((f["line"], f["cost"]["codes"]) for f in project.check(*arguments).findings("TPU003"))


def test_a_comment_is_judged_by_the_targets_of_other_files(project):
    project.write("layers.py", LAYERS)
    project.model("from layers import wide\n")
    project.write("pyproject.toml", TARGET.format(1030))
    assert unused(project, "model.py") == []
    # The second run is from the cache, and the first must not build on the one that left the comments unread.
    assert [unused(project), unused(project)] == [[(2, ["TPU305"]), (5, ["TPU999"])]] * 2
    assert unused(project, "--no-trace") == [(5, ["TPU999"])]
    assert unused(project, "--ignore", "TPU305") == [(5, ["TPU999"])]
    project.write("pyproject.toml", TARGET.format(1024))
    assert unused(project) == [(2, ["TPU101", "TPU305"]), (5, ["TPU999"])]
