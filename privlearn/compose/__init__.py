"""Mechanisms inside pipelines: training on a release, and one report for many steps."""

from privlearn.compose._report import pipeline_report, release_with_report
from privlearn.compose._synthetic_training import SyntheticTraining
from privlearn.compose._training import PrivateTraining

__all__ = ["PrivateTraining", "SyntheticTraining", "pipeline_report", "release_with_report"]
