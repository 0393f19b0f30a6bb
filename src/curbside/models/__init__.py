"""Network architectures, pretrained backbones, the saved model and the runtime that runs its networks."""
