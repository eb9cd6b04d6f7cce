"""Every use of jax's private surface, every monkeypatch of jax, and every difference between its versions.

Nothing is imported here, so that a jax which drops a hook breaks only the commands that need that hook.
"""
