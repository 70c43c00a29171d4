"""Reads what the recorder of a test suite wrote about each test."""

from hwmatrix.results import SuiteTest


def read_tests(record: str) -> list[SuiteTest]:
    """Whatever started and never finished was running when the process ended."""
    tests: dict[str, SuiteTest] = {}
    running: dict[str, None] = {}
    for line in record.split("\n")[:-1]:
        match line.split("\t"):
            case ["start", name]:
                running[name] = None
            case ["finish", name]:
                running.pop(name, None)
            case ["result", name, "passed" | "failed" | "skipped" as outcome, seconds, message]:
                if name not in tests or tests[name].outcome != "failed":  # Names can repeat.
                    tests[name] = SuiteTest(
                        name=name, outcome=outcome, seconds=round(float(seconds), 3), message=message
                    )
    for name in list(running)[-1:]:  # The innermost: its class and engine are still open too.
        tests[name] = SuiteTest(name=name, outcome="crashed")
    return list(tests.values())
