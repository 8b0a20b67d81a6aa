"""The caller's side of steps and interactive jobs: what `rota run` and `rota alloc` are made of."""
