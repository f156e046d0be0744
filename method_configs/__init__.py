"""One Nerfstudio MethodSpecification a file, named by the entry points. Installed as `hardmine_nerf_methods`."""
