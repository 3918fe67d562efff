"""The five networks of An et al. (2024), at equal depth and at equal cost."""

from typing import NamedTuple

SCHEMES_BY_NAME = {
    "D-LADMM": "euler",
    "ELADMM": "euler",
    "A-ELADMM": "a-euler",
    "TLADMM": "trapezoid",
    "A-TLADMM": "a-trapezoid",
}
CONVOLUTIONAL_CONFIGS = {
    f"{name}-Net": {"scheme": scheme, "layers": 10, "prior": "transform"}
    for name, scheme in SCHEMES_BY_NAME.items()
    if name != "D-LADMM"
}


class Variant(NamedTuple):
    name: str
    layer_count: int

    def build_network(self, constructor):
        """Call `constructor(scheme=, layers=)`. D-LADMM is ELADMM with h frozen at 1."""
        network = constructor(scheme=SCHEMES_BY_NAME[self.name], layers=self.layer_count)
        network.layers.unfolded.log_h.requires_grad_(self.name != "D-LADMM")
        return network

    def get_cells(self):
        return {"Network": self.name, "Layers": self.layer_count}


def list_variants(layer_count):
    """Return each network at `layer_count`, and the trapezoids, which cost double, at half."""
    halved = [Variant(name, (layer_count + 1) // 2) for name in ("TLADMM", "A-TLADMM")]
    return [Variant(name, layer_count) for name in SCHEMES_BY_NAME] + halved
