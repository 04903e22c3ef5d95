"""The training methods, each a list of phases and a loss. `trainer.registry.METHODS` lists them."""
