"""Tables, an HTML page and exports for a stored run. Executes no stored program and calls no model."""

from bbo_env.protocols.report.page.write import write_report
from bbo_env.protocols.report.summary import RunSummary, summarise

__all__ = ["RunSummary", "summarise", "write_report"]
