"""The base classes of weightings."""

from collections.abc import Sequence

from torch import Tensor, nn


class Weighting(nn.Module):
    """Combines the terms' batch values into one loss.

    A weighting is a file in `weightings/` with one subclass, named as the file is. Its
    constructor takes the number of terms, then its parameters as keywords with defaults. A
    keyword `seed` gets the run's. Any `nn.Parameter` is trained beside the model.
    """

    is_constant = False  # True promises a plain weighted sum that never changes, which is faster
    uses_term_scales = False  # True asks for one call of `set_term_scales`, before any other

    def set_term_scales(self, scales: Tensor) -> None:
        """Receive the factors (term) that give each term cross-entropy's gradient norm."""
        raise NotImplementedError

    def weights(self) -> Tensor:
        """Return each term's weight as it is reported (term): λ² in the papers."""
        raise NotImplementedError

    def forward(self, values: Tensor) -> Tensor:
        """Return the scalar loss, given each term's value on the batch (term)."""
        return values.dot(self.weights().to(values))


class ValidationGuidedWeighting(Weighting):
    """A weighting that is updated from rows which the model does not train on."""

    def steer(
        self,
        parameters: Sequence[Tensor],
        scores: Tensor,
        values: Tensor,
        cross_entropy: Tensor,
        held_out_error: Tensor,
    ) -> None:
        """Update the weights. This is called every few steps.

        Args:
            parameters: The model's trainable parameters. The other arguments are differentiable
                functions of them.
            scores: The logits of a training batch (example, class).
            values: Each term's value on that batch (term).
            cross_entropy: That batch's cross-entropy, a scalar.
            held_out_error: The mean of 1 - p of the true class over the held-out rows.
        """
        raise NotImplementedError
