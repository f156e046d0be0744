"""The Nerfstudio side of federated-nerf and federated-nerf-lowrank."""
