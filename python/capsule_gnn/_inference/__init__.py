"""The parts of `infer`."""
