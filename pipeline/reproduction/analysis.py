"""The results that several sections of the reproduction report share."""

from functools import cached_property

from pandas import DataFrame

from pipeline.analysis.comparisons import compute_differences_from_reference, estimate_mean
from pipeline.analysis.statistics import Estimate
from pipeline.report.report_data import ReportData
from pipeline.reproduction.claims import evaluate_claims
from pipeline.reproduction.published import filter_paper_entries


class ReproductionAnalysis:
    """Caches the claims' verdicts and the static CNN's differences from ce."""

    def __init__(self, report_data: ReportData) -> None:
        self.report_data = report_data

    @cached_property
    def claims(self) -> DataFrame:
        """The result of `evaluate_claims`."""
        return evaluate_claims(self.report_data)

    @cached_property
    def static_differences(self) -> DataFrame:
        """The static CNN's paired accuracy differences from ce, per objective and dataset."""
        entries = filter_paper_entries(self.report_data.accuracy_entries, "cnn", model="static")
        return compute_differences_from_reference(entries)

    @cached_property
    def mean_static_differences(self) -> dict[str, Estimate]:
        """The mean of `static_differences` over datasets, by objective."""
        groups = self.static_differences.groupby("objective", sort=False)
        return {objective: estimate_mean(differences) for objective, differences in groups}
