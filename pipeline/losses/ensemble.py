"""A module that combines loss terms with a weighting."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from pipeline.common.plugins import TERMS, WEIGHTINGS, get_default_parameters, load_plugin
from pipeline.losses.binary_prediction import BinaryPrediction
from pipeline.losses.class_values import convert_class_values, convert_transitions
from pipeline.losses.decorators import INPUT_BY_CONSTRUCTOR_PARAMETER, list_size_parameters
from pipeline.losses.distributed import enable_distributed_training
from pipeline.losses.inputs import LossInputs, flatten_loss_inputs, flatten_multi_label_inputs
from pipeline.losses.prediction import MissingLossInputError, Prediction
from pipeline.losses.scaling import compute_logit_gradients, compute_scale
from pipeline.losses.weighting import ValidationGuidedWeighting, Weighting

Term = Callable[..., Tensor]


class EnsembleLoss(nn.Module):
    """A loss that is called as `nn.CrossEntropyLoss` is, or as a `Trainer`'s `compute_loss_func`.

    Give this module's parameters to the optimiser along with the model's.

    Args:
        terms: Term names, functions or modules, or a mapping from names to their parameters.
        weighting: The name of the `Weighting` that combines the terms.
        reduction: "mean", "sum" or "none", as in PyTorch.
        weight: A factor per class, as in PyTorch.
        ignore_index: The target of examples that no term sees.
        scale: "loss" or "terms" gives the whole loss, or each term, cross-entropy's gradient norm
            at uniform predictions.
        class_counts: The number of training labels per class, as a sequence in class order or a
            mapping from class index. Only some terms need it, `rows` or `features`.
        rows: The number of rows in the dataset.
        features: The number of inputs to the model's output layer.
        transitions: The probability (true class, given label) of each label, for a term that asks.
        multi_label: Whether targets are 0 or 1 per label, as for `nn.BCEWithLogitsLoss`. Each term
            then applies to each label as two classes. `class_counts` are the positive rows among
            `rows`, and "none" gives each example's sum over its labels.
        options: The weighting's parameters.
    """

    weight: Tensor | None
    class_counts: Tensor | None
    transitions: Tensor | None
    scales: Tensor

    def __init__(
        self,
        terms: Sequence[str | Term] | Mapping[str, Mapping[str, Any]] = (
            "ce",
            "correntropy",
            "hinge",
        ),
        weighting: str = "lagrangian",
        reduction: str = "mean",
        *,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        scale: str | None = None,
        class_counts: Any = None,
        rows: int | None = None,
        features: int | None = None,
        transitions: Any = None,
        multi_label: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"unknown reduction {reduction!r}; valid: mean, sum, none")
        if scale not in (None, "loss", "terms"):
            raise ValueError(f"unknown scale {scale!r}; valid: loss, terms")
        counts = convert_class_values(class_counts, "class_counts")
        self.multi_label = multi_label
        if multi_label and weight is not None:
            raise ValueError("multi_label=True takes no weight; use the term weighted_ce")
        if multi_label and counts is not None:
            if rows is None or rows < counts.max():
                raise ValueError(
                    "with multi_label=True, class_counts needs rows, the number of training "
                    f"rows; got rows={rows}"
                )
            counts = torch.stack([rows - counts, counts], dim=1)
        self.register_buffer("class_counts", counts, persistent=False)
        self.register_buffer("transitions", convert_transitions(transitions), persistent=False)
        self.register_buffer("weight", convert_class_values(weight, "weight"))
        sizes = {
            "classes": None if counts is None else len(counts),
            "class_counts": counts,
            "rows": rows,
            "features": features,
            "transitions": self.transitions,
        }
        term_specs = terms.items() if isinstance(terms, Mapping) else [(term, {}) for term in terms]
        self.terms = [_build_term(term, parameters, sizes) for term, parameters in term_specs]
        self.stateful = nn.ModuleList(term for term in self.terms if isinstance(term, nn.Module))
        weighting_class = load_plugin(WEIGHTINGS, weighting)
        default_options = get_default_parameters(weighting_class)
        if unknown := options.keys() - default_options.keys():
            valid = ", ".join(default_options) or "none"
            raise TypeError(f"unknown argument {min(unknown)!r}; those of {weighting}: {valid}")
        self.weighting: Weighting = weighting_class(len(self.terms), **options)
        self.reduction = reduction
        self.ignore_index = ignore_index
        self.scale = scale
        self.feature_count = features
        self._needs_scales = scale is not None or self.weighting.uses_term_scales
        # With `scale`, they are 0 until the first call gives the number of classes.
        scales = torch.full([len(self.terms)], 0.0 if scale else 1.0)
        self.register_buffer("scales", scales, persistent=scale is not None)
        self.reduce = torch.sum if reduction == "sum" else torch.mean
        if list(self.parameters()):
            enable_distributed_training(EnsembleLoss)

    @property
    def is_row_separable(self) -> bool:
        """Whether this loss is a constant weighted sum of terms declared `row_separable`."""
        if list(self.parameters()) or not self.weighting.is_constant:
            return False
        functions = (getattr(term, "func", term) for term in self.terms)
        return all(getattr(function, "is_row_separable", False) for function in functions)

    def forward(
        self, scores: Any, targets: Tensor, num_items_in_batch: Any = None, **batch_context: Any
    ) -> Tensor:
        """Return the loss: a scalar, or a value per target if `reduction` is "none".

        Args:
            scores: Logits (N, C, ...) or (C), or a transformers model's output.
            targets: Class indices (N, ...), or probabilities in the shape of `scores`.
            num_items_in_batch: If given, a mean is over that many examples, which include these.
            batch_context: `rows`, `features`, `epoch` or `epochs`, for terms that read them.
        """
        inputs, batch_context = self._prepare_inputs(scores, targets, batch_context)
        term_losses = self._compute_term_losses(inputs.scores, inputs.targets, batch_context)
        example_count = len(inputs.scores)
        if self.reduction == "none":
            losses = (
                torch.vmap(self.weighting)(term_losses.T)
                if example_count
                else term_losses.sum(dim=0)
            )
            if inputs.example_weights is not None:
                losses = losses * inputs.example_weights
            zeros = losses.new_zeros(inputs.is_kept.shape)
            return torch.masked_scatter(zeros, inputs.is_kept, losses)
        if inputs.example_weights is not None:
            term_losses = term_losses * inputs.example_weights
        term_sums = term_losses.sum(dim=1)
        if self.reduction == "sum":
            return torch.as_tensor(self.weighting(term_sums))
        if num_items_in_batch is not None:
            # With `n_gpu` above 1, `Trainer` passes a count per GPU, and expects a mean over GPUs.
            item_count = torch.as_tensor(num_items_in_batch, device=term_sums.device).sum()
            target_count = inputs.targets.numel() if self.multi_label else example_count
            batch_fraction = target_count / item_count.clamp(1)
            return torch.mul(self.weighting(term_sums / max(target_count, 1)), batch_fraction)
        # The mean of no example is NaN, as PyTorch's is, but its gradient is finite.
        total_weight = torch.as_tensor(inputs.total_weight).to(term_sums)
        term_means = term_sums / total_weight.where(total_weight > 0, 1)
        return torch.where(total_weight > 0, self.weighting(term_means), torch.nan)

    def _prepare_inputs(
        self, scores: Any, targets: Tensor, batch_context: dict[str, Any]
    ) -> tuple[LossInputs, dict[str, Any]]:
        """Validate and flatten the arguments of a call, and drop the ignored examples from all."""
        inputs = self._flatten_inputs(scores, targets, self.weight)
        class_count = inputs.scores.shape[1]
        if self.class_counts is not None and len(self.class_counts) != class_count:
            raise ValueError(
                f"class_counts has {len(self.class_counts)} values, but the scores have "
                f"{class_count} classes; give a count for every class, 0 included"
            )
        if unknown := batch_context.keys() - {"rows", "features", "epoch", "epochs"}:
            raise TypeError(
                f"unknown argument {min(unknown)!r}; valid: rows, features, epoch, epochs"
            )
        if inputs.targets.is_floating_point():
            self._validate_soft_target_support()
        if inputs.is_kept.shape != (len(inputs.scores),):
            batch_context = batch_context | {
                name: batch_context[name][inputs.is_kept]
                for name in ("rows", "features")
                if batch_context.get(name) is not None
            }
        return inputs, batch_context

    def _flatten_inputs(self, scores: Any, targets: Tensor, weight: Tensor | None) -> LossInputs:
        if self.multi_label:
            return flatten_multi_label_inputs(scores, targets)
        return flatten_loss_inputs(scores, targets, weight, self.ignore_index)

    def create_batch(self, scores: Tensor, targets: Tensor, **batch_context: Any) -> Prediction:
        """Return the argument of the terms, for `scores` (example, class) and their `targets`."""
        if self.multi_label:
            return BinaryPrediction(scores, targets, self.class_counts, **batch_context)
        label_statistics = {"class_counts": self.class_counts, "transitions": self.transitions}
        return Prediction(scores, targets, **label_statistics, **batch_context)

    def _validate_soft_target_support(self) -> None:
        for term in self.terms:
            function = getattr(term, "func", term)
            if not getattr(function, "takes_soft_targets", False):
                name = getattr(function, "__name__", type(function).__name__)
                raise ValueError(
                    f"the term {name} needs class numbers as targets, not probabilities"
                )

    def compute_term_values(self, scores: Tensor, targets: Tensor, **batch_context: Any) -> Tensor:
        """Return each term's reduced value (term), without validating the arguments.

        `scores` are (example, class), and `targets` are class indices (example) or, under
        `multi_label`, in their shape.
        """
        return self.reduce(self._compute_term_losses(scores, targets, batch_context), dim=1)

    def _compute_term_losses(
        self, scores: Tensor, targets: Tensor, batch_context: dict[str, Any]
    ) -> Tensor:
        """Return the scaled losses (term, example)."""
        if self._needs_scales:
            self.initialize_scales(scores.shape[1], batch_context, scores.device)
        batch = self.create_batch(scores, targets, **batch_context)
        term_losses = torch.stack([term(batch) for term in self.terms])
        if self.multi_label:
            term_losses = term_losses.unflatten(1, scores.shape).sum(dim=2)
        return (
            term_losses * self.scales.to(term_losses.device)[:, None] if self.scale else term_losses
        )

    @torch.inference_mode(False)
    @torch.enable_grad()
    def initialize_scales(
        self, class_count: int, context: Mapping[str, Any], device: torch.device | None = None
    ) -> None:
        """Give the loss, or each term, cross-entropy's gradient norm at uniform predictions.

        No batch enters the result, so it is the same for a new, a trained and a resumed model.
        Scales that `load_state_dict` has set stay. The first call of the loss runs this.

        Args:
            class_count: The number of classes.
            context: The keyword arguments of a call, for `epochs` and the shape of `features`.
            device: Where the terms run; by default, where this module is.
        """
        if not self._needs_scales:
            return
        feature_count = self.feature_count
        if context.get("features") is not None:
            feature_count = context["features"].shape[-1]
        class_counts = self.class_counts
        if self.multi_label:  # all labels as one pair of classes
            class_count = 2
            class_counts = None if class_counts is None else class_counts.sum(dim=0)
        self.stateful.eval()
        reference, gradients = compute_logit_gradients(
            self.terms,
            class_count,
            class_counts,
            self.transitions,
            feature_count,
            context.get("epochs") or 1,
            device or self.scales.device,
        )
        self.stateful.train(self.training)

        if self.scale == "loss":
            weights = self.weighting.weights().detach().to(gradients)
            scales = compute_scale(reference, torch.tensordot(weights, gradients, dims=1))
        else:
            scales = compute_scale(reference, gradients)
        self.scales.copy_(self.scales.where(self.scales > 0, scales.to(self.scales)))
        if self.weighting.uses_term_scales:
            scaled_gradients = gradients * self.scales.to(gradients)[:, None, None]
            self.weighting.set_term_scales(compute_scale(reference, scaled_gradients))
        self._needs_scales = False

    def steer(
        self,
        parameters: Iterable[Tensor],
        scores: Tensor,
        targets: Tensor,
        held_out_scores: Tensor,
        held_out_targets: Tensor,
        **batch_context: Any,
    ) -> None:
        """Update a `ValidationGuidedWeighting`, such as `adaptive`.

        Call this every few steps, before computing the loss of the same `scores`.

        Args:
            parameters: The model's parameters.
            scores: The logits of a training batch, as for `forward`.
            targets: That batch's targets.
            held_out_scores: The logits, with gradients, of rows that the model does not train on.
            held_out_targets: Those rows' targets.
            batch_context: As for `forward`, for the training batch.
        """
        if not isinstance(self.weighting, ValidationGuidedWeighting):
            raise TypeError(
                "steer needs a ValidationGuidedWeighting such as weighting='adaptive', "
                f"got {type(self.weighting).__name__}"
            )
        inputs, batch_context = self._prepare_inputs(scores, targets, batch_context)
        validation_inputs = self._flatten_inputs(held_out_scores, held_out_targets, None)
        self.stateful.eval()  # so that the batch changes a term's state only once
        values = self.compute_term_values(inputs.scores, inputs.targets, **batch_context)
        self.stateful.train(self.training)
        cross_entropy = self.create_batch(inputs.scores, inputs.targets).cross_entropy
        self.weighting.steer(
            [parameter for parameter in parameters if parameter.requires_grad],
            inputs.scores,
            values,
            self.reduce(cross_entropy.view(len(inputs.scores), -1).sum(dim=1)),
            # Uniform label noise only scales and shifts this measure.
            self.create_batch(validation_inputs.scores, validation_inputs.targets).miss.mean(),
        )

    def shares(self) -> Tensor:
        """Return the terms' weights (term), normalized to sum to 1."""
        weights = self.weighting.weights().detach()
        return weights / weights.sum()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep `.to()` and similar casts at float32 or above, so that λ's small updates survive."""

        def apply_at_full_precision(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            if converted.is_floating_point() and converted.itemsize < 4:
                return tensor.to(converted.device)
            return converted

        super()._apply(apply_at_full_precision, recurse)
        return self


def _build_term(term: str | Term, parameters: Mapping[str, Any], sizes: dict[str, Any]) -> Term:
    """Bind `parameters` to a function, or instantiate a class with them and the sizes it names."""
    definition = load_plugin(TERMS, term) if isinstance(term, str) else term
    if not isinstance(definition, type):
        return partial(definition, **parameters) if parameters else definition
    required_sizes = {name: sizes[name] for name in list_size_parameters(definition)}
    for name, size in required_sizes.items():
        if size is None:
            argument = INPUT_BY_CONSTRUCTOR_PARAMETER[name]
            raise MissingLossInputError(
                f"the term {term} needs {argument}, which was not given to the loss"
            )
    module: Term = definition(**required_sizes, **parameters)
    return module
