"""The numbers of a finished run that every dashboard gets."""

from lcl_torch.outputs.results import Results
from lcl_torch.outputs.scores import list_scores


def run_numbers(results: Results) -> dict[str, float]:
    scores = {score.key: score.mean for score in list_scores(results.metrics)}
    stages = results.metrics["stages"].items()
    costs = {f"stages/{stage}/{key}": value for stage, own in stages for key, value in own.items()}
    counts = {"boxes": len(results.boxes), "skipped": len(results.data.skipped)}
    return scores | costs | counts | {"suspect_tags": len(results.suspect), "missing_tags": len(results.missing)}
