"""Effects that are written as a scale times standard normals, and so look like parameters."""

from pytensor.graph import ancestors

from pmmle.core.errors import listing
from pmmle.graph.backend.tensors import REARRANGING, Tensor, depends_on, operation_name, parents_of
from pmmle.graph.program import Program


def non_centred_effects(program: Program) -> list[str]:
    """Name the vectors of standard normals that are only ever multiplied by another parameter."""
    model, roles, density = program.model, program.roles, program.density
    graphs = [*density.draws.values(), *(density.terms[p.name] for p in roles.potentials)]
    nodes = {variable.owner for variable in ancestors(graphs) if variable.owner}
    space, blocks = program.parameters.space, program.parameters.blocks
    scales = [density.free[name] for name, block in blocks.items() if space.floor[block].any()]
    names = []
    for rv in roles.parameters:
        value, block = density.free[rv.name], blocks[rv.name]
        if len(block) < 2 or space.floor[block].any() or parents_of(model, rv.owner.inputs):
            continue
        if _only_scaled(value, nodes, scales):
            names.append(rv.name)
    return names


def non_centred_advice(names: list[str]) -> str:
    """Explain what to do about the result of `non_centred_effects`."""
    return (
        f"{listing(names)} looks like a non-centred random effect, and maximising over one gives "
        f"a wrong answer. Integrate it out with latent={names!r}."
    )


def _only_scaled(value: Tensor, nodes: set[Tensor], scales: list[Tensor]) -> bool:
    users = [
        n
        for n in nodes
        if value in n.inputs and operation_name(n.outputs[0]) not in ("Shape", "Shape_i")
    ]
    for node in users:
        name, others = operation_name(node.outputs[0]), [v for v in node.inputs if v is not value]
        if name in ("Mul", "Dot") and depends_on(others, scales):
            continue
        passes = name in {*REARRANGING, "Sum", "Neg", "Mul", "XTensorFromTensor", "Index"}
        if not passes or not _only_scaled(node.outputs[0], nodes, scales):
            return False
    return bool(users)
