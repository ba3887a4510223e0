"""Each kind of source, staged as files that `capsule import` reads."""
