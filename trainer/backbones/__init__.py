"""The networks that map an aligned face to an embedding. `trainer.registry.BACKBONES` lists them."""
