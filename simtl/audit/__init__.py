"""Can a score be trusted? Leaks, shortcuts, paired interventions and shift."""

from simtl.audit.report import report_html, save_report
from simtl.audit.results import Audit, Finding
from simtl.audit.run import audit
from simtl.audit.shift import correct_posteriors, covariate_prior, equal_error_rate, estimate_prior

__all__ = [
    "Audit",
    "Finding",
    "audit",
    "correct_posteriors",
    "covariate_prior",
    "equal_error_rate",
    "estimate_prior",
    "report_html",
    "save_report",
]
