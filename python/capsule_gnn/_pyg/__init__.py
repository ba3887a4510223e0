"""The parts of the loaders for PyG."""
