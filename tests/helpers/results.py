"""Loading stored results."""

from ltta.experiment.results import find_runs


def find_results(directory):
    """Return the results of all runs that `find_runs` finds, in its order."""
    return [result for results in find_runs(directory).values() for result in results]
