"""Settings, targets, workers and the cache. It never imports jax."""
