"""How large a call's model is, and how much data it takes, read from the whole call before it is sharded."""

from tpulint.ir.program import Program, Workload
from tpulint.ir.workload.examples import count_examples
from tpulint.ir.workload.flops import model_flops
from tpulint.ir.workload.flow import Flow
from tpulint.ir.workload.parameters import find_parameters


def with_workload(program: Program, replicas: int = 1) -> Program:
    """`replicas` is how many devices each make this call, as when it is traced under a named axis."""
    flow = Flow(program.body)
    parameters = find_parameters(program, flow)
    batch = count_examples(program, flow, parameters.keys()) if parameters else None
    workload = Workload(
        sum(parameters.values()) or None,
        batch.examples * replicas if batch else None,
        batch.tokens * replicas if batch and batch.tokens else None,
        model_flops(program.body) * replicas,
        frozenset(parameters),
    )
    return program._replace(workload=workload)
