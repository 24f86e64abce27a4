"""The command pulsepack-conformance, from its options to its exit status."""

import signal
import sys
import tempfile
from contextlib import closing

from .adapter import Adapter
from .cases import UsageError, is_large
from .declaring import Claims, with_description
from .export import export
from .jobs import Jobs
from .known_failures import read_known_failures
from .machine import DISK_FOR_A_LARGE_CASE, default_jobs, large_cases_at_once
from .options import DEFAULT_JUDGE, DEFAULT_TIMEOUT, Options, parse_options
from .progress import Progress
from .report_files import as_json, as_junit
from .reports import Report, printable
from .selection import Selection, select
from .suite import INSTALL, load_suite

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def claims_of(options: Options) -> Claims:
    if options.adapter is None:
        return options.claims
    with closing(Adapter(options.adapter, options.timeout)) as adapter:
        return with_description(options.claims, adapter)


def check_judge(command: str) -> None:
    """A judge that cannot run would otherwise look like a fault of the writer."""
    with closing(Adapter(command, DEFAULT_TIMEOUT)) as judge:
        reply = judge.ask({"operation": "none", "directory": "/"})
        cause = judge.last_log().strip().rpartition("\n")[2] or reply.get("message", reply["outcome"])
    if reply["outcome"] != "unsupported":
        advice = f"run `{INSTALL}`" if command == DEFAULT_JUDGE else "check --judge"
        raise UsageError(
            f"the reader that judges writers does not work ({cause}); {advice}, or use --profile reader"
        )


def run_cases(options: Options, selection: Selection) -> Report:
    listed, count = options.known_failures, options.jobs or default_jobs()
    known = read_known_failures(listed, selection.catalog) if listed else set()
    if not (large_at_once := large_cases_at_once(count)):
        why = f", for lack of {DISK_FOR_A_LARGE_CASE >> 30} GiB in {tempfile.gettempdir()}; set TMPDIR"
        selection.leave_out(is_large, "room", why, "large case")
    selection.require_cases()
    if any(selection.catalog[name].profile == "writer" for name in selection.names):
        check_judge(options.judge)
    progress = Progress(len(selection.names), sys.stderr)
    jobs = Jobs(options, selection, known, large_at_once, progress)
    report = Report(options, selection, remarks=jobs.remarks)
    with closing(progress), closing(jobs.in_order(count)) as verdicts:
        for verdict in verdicts:
            report.verdicts.append(verdict)
            if verdict.fails_run:
                progress.clear()
                print(report.failure_text(verdict), flush=True)
                if options.fail_fast:
                    break
    judged = {verdict.name for verdict in report.verdicts}
    selection.leave_out(lambda name: name not in judged, "fail-fast", ", because of --fail-fast")
    if options.random and not any("/random-" in name for name in judged):
        report.remarks.append("none of the cases that ran is a random one")
    claims = selection.claims
    if claims.by_option is not None and (more := sorted(claims.declaration.implemented - claims.by_option)):
        report.remarks.append(f"--features lacks {', '.join(more)}, which the adapter or --profile declares")
    for feature in sorted(claims.declaration.implemented - report.by_feature().keys()):
        report.remarks.append(f"none of the cases that ran tests the feature {feature}")
    return report


def clear_reports(options: Options) -> None:
    """An earlier report must not stand for a run that ends without one. This also finds a bad path early."""
    for path in filter(None, (options.json, options.junit)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        if path.is_file() and not path.is_symlink():
            path.unlink()


def run(options: Options) -> bool:
    clear_reports(options)
    if sys.getfilesystemencoding() != "utf-8":
        raise UsageError("the cases have file names in UTF-8, and this locale has not; set PYTHONUTF8=1")
    selection = select(load_suite(options.random, options.seed), options, claims_of(options))
    if options.list_only:
        sys.stderr.writelines(f"not listed: {printable(it.text)}\n" for it in selection.omissions)
        sys.stdout.writelines(f"{name}\n" for name in selection.names)
        return True
    if options.export:
        export(options.export, options, selection)
        return True
    report = run_cases(options, selection)
    print(report.summary_text())
    for path, form in (options.json, as_json), (options.junit, as_junit):
        if path:
            path.write_bytes(form(report))
    return report.succeeded


def stop(number: int, _: object) -> None:
    """Unwinds, which ends the processes and removes the files. A second signal does not cut that short."""
    for other in STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    raise SystemExit(128 + number)


def main() -> int:
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    try:
        return 0 if run(parse_options()) else 1
    except (UsageError, OSError) as error:
        print(f"pulsepack-conformance: {printable(str(error))}", file=sys.stderr)
        return 2
