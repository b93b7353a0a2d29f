from pipeline.losses.weightings.fixed import Fixed
from pipeline.losses.weightings.lagrangian import create_initial_lambdas


class Frozen(Fixed):
    """The initial weights λ² of `Lagrangian`, as in the papers, held constant."""

    def __init__(
        self, term_count: int, lambda_start: str = "random", seed: int | None = None
    ) -> None:
        lambdas = create_initial_lambdas(term_count, lambda_start, seed)
        super().__init__(term_count, lambdas.square().tolist())
