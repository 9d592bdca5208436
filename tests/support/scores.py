"""Graded responses, four to a problem."""

from gift_verl.report.benchmark_scores import Response, benchmark_scores


def responses(name, right_counts):
    return [
        Response(name, f"{name}-{problem}", f"digest{problem}", float(sample < right))
        for problem, right in enumerate(right_counts)
        for sample in range(4)
    ]


def scores_of(reverse=False, **benchmarks):
    graded = [response for name, counts in benchmarks.items() for response in responses(name, counts)]
    problems = {name: len(counts) for name, counts in benchmarks.items()}
    return benchmark_scores(graded[::-1] if reverse else graded, problems, samples=4)
