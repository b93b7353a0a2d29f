"""Each loss as a function of the margin, as the CNN paper plots it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import cycle
from typing import Any

import torch
from numpy import ndarray

from pipeline.losses import EnsembleLoss
from pipeline.report.canvas import Palette, PlotOptions, add_legend, create_panels
from pipeline.report.document import ReportFigure, format_list
from pipeline.report.report_data import ReportData
from pipeline.reproduction.text_templates import render_text

_MARGINS = torch.linspace(-4, 4, 201)
_MARGIN_LABEL = "Score of the true class minus the other's"
_REFERENCE_SIGMAS = {0.5, 1.0, 1.5, 3.0}


def plot_loss_curves(report_data: ReportData) -> Iterator[ReportFigure]:
    """Plot every loss term in use with its first parameters, and correntropy for each σ."""
    parameters_by_term: dict[str, dict[str, Any]] = {}
    sigmas = set()
    for trial in report_data.entries.trial:
        if trial.member:
            continue
        for term, parameters in trial.terms.items():
            parameters_by_term.setdefault(term, parameters)
            if term == "correntropy":
                sigmas.add(parameters["sigma"])
    yield _plot_terms(parameters_by_term, report_data.palette)
    if sigmas:
        yield _plot_correntropy(sigmas, report_data.palette)


def _plot_terms(parameters_by_term: Mapping[str, dict[str, Any]], palette: Palette) -> ReportFigure:
    figure, (panel,) = create_panels([""], _MARGIN_LABEL, "Loss", height=2.6)
    panel.step([-4, 0, 4], [1, 0, 0], where="post", color="#999999", lw=3, label="zero-one")
    for term, parameters in parameters_by_term.items():
        # A term that needs more than two classes, or inputs other than scores, has no curve.
        with suppress(Exception):
            losses = _compute_loss_curve(term, parameters)
            panel.plot(_MARGINS, losses, **palette.get_line_options(term))
    add_legend(figure)
    note = render_text("loss_curves", terms=parameters_by_term)
    return ReportFigure("loss_shapes", "The losses", figure, note)


def _plot_correntropy(used_sigmas: set[float], palette: Palette) -> ReportFigure:
    figure, (panel,) = create_panels([""], _MARGIN_LABEL, "Loss")
    sigmas = sorted(_REFERENCE_SIGMAS | used_sigmas)
    for sigma, line_style in zip(sigmas, cycle(("--", "-.", ":"))):
        options: PlotOptions
        if sigma in used_sigmas:
            options = palette.get_line_options("correntropy") | {"ls": "-", "lw": 2.4}
        else:
            options = {"color": "#555", "ls": line_style, "lw": 1}
        losses = _compute_loss_curve("correntropy", {"sigma": sigma})
        panel.plot(_MARGINS, losses, **options)
        panel.annotate(f"σ = {sigma:g}", (-4.1, losses[0]), ha="right", va="center")
    panel.set_xlim(-5, 4)
    note = f"This grid uses σ = {format_list(f'{sigma:g}' for sigma in sorted(used_sigmas))}."
    return ReportFigure("correntropy", "Figure 3. Correntropy by σ", figure, note)


def _compute_loss_curve(term: str, parameters: dict[str, Any]) -> ndarray:
    """Return the term's loss at each of `_MARGINS`, for two classes of equal size."""
    scores = torch.stack([_MARGINS, torch.zeros_like(_MARGINS)], dim=1)
    targets = torch.zeros(len(scores), dtype=torch.long)
    loss = EnsembleLoss({term: parameters}, class_counts=[1000, 1000])
    prediction = loss.create_batch(scores, targets)
    losses: ndarray = loss.terms[0](prediction).detach().numpy()
    return losses
