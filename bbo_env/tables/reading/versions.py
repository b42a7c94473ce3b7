"""Reader behaviour by run format, so that a stored run replays on the data that it was recorded with.

This is the only module that interprets a reader version. Other modules test a field of `ReaderConfig`.
"""

from dataclasses import dataclass, replace

READER_VERSION = 3  # a run's tables are read by the version that equals the run's format


@dataclass(frozen=True, kw_only=True)
class ReaderConfig:
    """The features of the table reader. The defaults are those of `READER_VERSION`."""

    # Added in version 2.
    parse_quantities: bool = True  # units, errors and bounds in numeric cells, and the spec's `words`
    reject_unknown_words: bool = True  # otherwise any outcome cell without digits is a failed run
    normalize_labels: bool = True  # match levels under NFKC, and ignore a trailing full stop
    detect_workbook_decimal_mark: bool = True  # for numbers that a workbook stores as text
    skip_hidden_worksheets: bool = True
    read_log_status: bool = True  # the `status` column of a `minimize` log marks failed runs
    provide_related_rows: bool = True  # a benchmark passes rows of other pinned values to the policy

    # Added in version 3.
    parse_percentages: bool = True  # percent formats, levels such as "5%", and the checks of their scale
    preserve_error_cells: bool = True  # otherwise a workbook's #N/A is an empty cell
    skip_annotation_rows: bool = True  # rows labelled `start`, `mean` and so on
    merge_level_spellings: bool = True  # when the levels of a factor are inferred
    resolve_censored_values: bool = True  # otherwise `<0.05` is exactly 0.05
    hide_test_tasks: bool = True  # from the related rows of the development half


CURRENT_READER_CONFIG = ReaderConfig()
_VERSION_2_CONFIG = ReaderConfig(
    parse_percentages=False,
    preserve_error_cells=False,
    skip_annotation_rows=False,
    merge_level_spellings=False,
    resolve_censored_values=False,
    hide_test_tasks=False,
)
_VERSION_1_CONFIG = replace(
    _VERSION_2_CONFIG,
    parse_quantities=False,
    reject_unknown_words=False,
    normalize_labels=False,
    detect_workbook_decimal_mark=False,
    skip_hidden_worksheets=False,
    read_log_status=False,
    provide_related_rows=False,
)
# A log is machine-written, so its cells must be read back exactly: a level such as "30 min" is not a number.
LOG_READER_CONFIG = _VERSION_1_CONFIG


def get_reader_config(reader_version: int) -> ReaderConfig:
    """Return the configuration with which runs of format `reader_version` read their tables."""
    return {1: _VERSION_1_CONFIG, 2: _VERSION_2_CONFIG}.get(reader_version, CURRENT_READER_CONFIG)
