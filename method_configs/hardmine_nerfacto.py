"""`ns-train hardmine-nerfacto`"""

from nerfstudio.plugins.types import MethodSpecification

from hardmine_nerf.studio.nerfacto_run import MinedNerfactoTrainerConfig

method = MethodSpecification(
    config=MinedNerfactoTrainerConfig(method_name="hardmine-nerfacto", vis="viewer"),
    description="Example: ns-train hardmine-nerfacto --data toy\n\n"
    "Stock nerfacto that backpropagates only the hard ones of its final samples. Starts offline.",
)
