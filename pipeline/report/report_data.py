"""The results and settings that a report is built from."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from pandas import DataFrame

from pipeline.analysis.comparisons import run_dataset_pooled_tests, run_tests_against_reference
from pipeline.analysis.results import (
    ENTRY_KEY,
    build_entry_table,
    build_run_table,
    filter_rows,
    select_entries_by_validation,
)
from pipeline.common.errors import UserError
from pipeline.data.dataset import DatasetMetadata
from pipeline.data.sources import SOURCES
from pipeline.experiment.config import Config
from pipeline.experiment.result_files import ExperimentResults, read_lines
from pipeline.experiment.workspace import Workspace
from pipeline.report.canvas import Palette
from pipeline.report.text_templates import render_text


@dataclass
class ReportData:
    """The run table, with cached views of it that the parts of a report share.

    Attributes:
        config: The parameters of the experiments.
        metadata: The metadata of each dataset, by name.
        runs: The run table. Baselines have the model name "baseline".
        timing: One row per timed experiment, with its CPU `seconds` per epoch.
        coverage: The pretrained word vectors' coverage of each dataset, by name.
        describe_caveats: Returns the caveats of the given entries as text, or "".
        palette: The plot style of each objective and loss term.
    """

    config: Config
    metadata: dict[str, DatasetMetadata]
    runs: DataFrame
    timing: DataFrame = field(default_factory=DataFrame)
    coverage: dict[str, dict[str, float]] = field(default_factory=dict)
    describe_caveats: Callable[[DataFrame], str] = lambda entries: ""
    palette: Palette = field(default_factory=Palette)

    @classmethod
    def from_results(
        cls,
        config: Config,
        metadata: dict[str, DatasetMetadata],
        results: Sequence[ExperimentResults],
        **fields: Any,
    ) -> Self:
        """Return the data of `results`. Their notes are added to a copy of `metadata`."""
        metadata = deepcopy(metadata)
        for item in results:
            notes = metadata[item.experiment.dataset].notes
            notes += [note for note in item.notes if note not in notes]
        runs = build_run_table([(item.experiment, item.runs) for item in results], metadata)
        return cls(config, metadata, runs, **fields)

    @classmethod
    def load(cls, workspace: Workspace) -> Self:
        """Read the results that the parameters list. Removed experiments may leave other files."""
        config = workspace.config
        if (
            workspace.planned_parameters_path.read_text("utf-8")
            != config.serialize_tracked_values()
        ):
            raise UserError("the parameters have changed since the plan stage ran; run again")
        paths = {item: workspace.get_results_path(item) for item in config.list_experiments()}
        paths |= workspace.find_baseline_paths()
        results = [ExperimentResults.load(path, item) for item, path in paths.items()]
        timing: list[dict] = []
        if workspace.timing_path.exists():
            _, timing = read_lines(workspace.timing_path, dict)
        coverage = json.loads(workspace.coverage_path.read_bytes())
        return cls.from_results(
            config, workspace.load_metadata(), results, timing=DataFrame(timing), coverage=coverage
        )

    @property
    def reference(self) -> str:
        """The objective that differences are taken from."""
        return self.config.report.reference

    @cached_property
    def all_entries(self) -> DataFrame:
        """The entry table, including the baselines and every variant."""
        return build_entry_table(self.runs)

    @cached_property
    def baselines(self) -> DataFrame:
        """The entries of the baselines."""
        return filter_rows(self.all_entries, model="baseline")

    @cached_property
    def entries(self) -> DataFrame:
        """The entries to compare, without baselines.

        With `report.pick_variants`, each objective is represented by its variant with the best mean
        validation score.
        """
        entries = self.all_entries.drop(self.baselines.index)
        if self.config.report.pick_variants:
            entries["objective"] = [
                self.config.get_objective(variant).variant_of or variant
                for variant in entries.variant
            ]
        return select_entries_by_validation(entries, ENTRY_KEY)

    def rescore_entries(self, metric: str) -> DataFrame:
        """Return `entries` scored in `metric`. Each experiment's own metric still selects them."""
        scores = build_entry_table(self.runs, metric)[["metric", "score", "pseudo_values"]]
        return self.entries.assign(**scores)

    @cached_property
    def accuracy_entries(self) -> DataFrame:
        """`entries`, scored in accuracy."""
        return self.rescore_entries("accuracy")

    @cached_property
    def first_grid_entries(self) -> DataFrame:
        """The entries of the first non-empty grid, which DVC's metrics and plots summarise."""
        return filter_rows(self.entries, grid=self.entries.grid.iloc[0])

    @cached_property
    def first_grid_tests(self) -> DataFrame:
        """One paired test against the reference per objective, pooled over `first_grid_entries`."""
        return run_tests_against_reference(self.first_grid_entries, self.reference)

    @cached_property
    def pooled_tests(self) -> DataFrame:
        """One paired test per model, noise condition and objective, pooled over datasets."""
        return run_dataset_pooled_tests(self.entries, self.reference)

    def render_note(
        self, block_name: str, entries: DataFrame, states_protocol: bool = False
    ) -> str:
        """Render a block of sentences.j2 for `entries`, and append `describe_conditions`."""
        text = render_text(block_name, entries=entries, reference=self.reference)
        return f"{text} {self.describe_conditions(entries, states_protocol)}".strip()

    def describe_conditions(self, entries: DataFrame, states_protocol: bool = False) -> str:
        """Return the validation protocol, if labels are noisy or it is asked for, and caveats."""
        has_real_noise = any(
            name in SOURCES and SOURCES[name].true_labels for name in entries.dataset
        )
        protocol = ""
        if states_protocol or has_real_noise or entries.noise.any():
            protocol = render_text("protocol", entries=entries)
        return f"{protocol} {self.describe_caveats(entries)}".strip()
