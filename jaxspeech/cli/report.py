"""Compare training runs on one self-contained HTML page."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="+", help="the folders of the runs to compare")
    text = "the file to write (default: %(default)s)"
    add("--output", "-o", metavar="HTML", default="report.html", help=text)


def run(options: Namespace) -> int:
    from jaxspeech.report.writing import readable_runs, report_path, write_page

    output = report_path(options.output)
    runs, problems = readable_runs(options.runs)
    if not runs:
        return 1
    write_page(output, runs, problems)
    print(f"The report is in {output}" + (f", without {len(problems)} of the folders" if problems else ""))
    return 1 if problems else 0
