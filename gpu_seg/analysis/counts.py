"""How many nuclei a statistic includes, and why it leaves out the others."""

from collections import Counter
from collections.abc import Collection, Sequence

from gpu_seg.io.exclusions import EXCLUSIONS_FILE
from gpu_seg.io.results import Result

EXCLUDED = f"excluded in {EXCLUSIONS_FILE}"


def count_left_out(result: Result, allowed_reasons: Collection[str] | None = ()) -> Counter[str]:
    """Return the number of nuclei that are left out, by reason. Each has one reason.

    Unusable nuclei with one of `allowed_reasons` are included, and with None all are. Those in
    `exclusions.csv` never are.
    """
    counts = Counter(result.metadata.exclusion_counts)
    if result.excluded_ids:
        counts -= Counter(result.excluded_objects["reason"])
    for reason in list(counts) if allowed_reasons is None else allowed_reasons:
        del counts[reason]
    return counts + Counter({EXCLUDED: len(result.excluded_ids)})


def describe_counts(results: Sequence[Result], allowed_reasons: Collection[str] | None = ()) -> str:
    """Return "72 of 75 nuclei count; left out: 3 edge" for `results`, as in `count_left_out`."""
    total = sum(result.metadata.counts["nuclei"] for result in results)
    left_out: Counter[str] = Counter()
    for result in results:
        left_out.update(count_left_out(result, allowed_reasons))
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.most_common())
    return f"{total - left_out.total():,} of {total:,} nuclei count; left out: {reasons or 'none'}"
