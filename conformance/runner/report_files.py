"""The JSON and JUnit forms of a report."""

import json
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .cases import VERSION, Json, group_of
from .reports import STALE_ENTRY, Report, counts_of, printable, scope_of
from .verdict import Verdict


def case_json(report: Report, verdict: Verdict) -> Json:
    listing = report.selection.catalog[verdict.name]
    return {
        "name": verdict.name,
        "profile": listing.profile,
        "features": sorted(listing.features),
        "requirements": verdict.requirements,
        "description": verdict.description,
        "status": verdict.status,
        "outcome": verdict.outcome,
        "problem": verdict.problem,
        "log": verdict.log,
        "seconds": round(verdict.seconds, 4),
        "rerun": report.rerun(verdict),
    }


def as_json(report: Report) -> bytes:
    options, omissions = report.options, report.selection.omissions
    fields = {
        "passed": report.result == "passed",
        "succeeded": report.succeeded,
        "whole": report.is_whole,
        "result": report.result,
        "adapter": options.adapter,
        "describe": report.selection.claims.described,
        **scope_of(options, report.selection),
        "known_failures_file": str(options.known_failures) if options.known_failures else None,
        "known_failures": [verdict.name for verdict in report.verdicts if verdict.known],
        "counts": counts_of(report.verdicts),
        "counts_by_profile": {name: counts_of(verdicts) for name, verdicts in report.by_profile().items()},
        "counts_by_feature": {name: counts_of(verdicts) for name, verdicts in report.by_feature().items()},
        "notes": report.remarks,
        "not_run": [omission.text for omission in omissions if omission.is_selected],
        "not_selected": [omission.text for omission in omissions if not omission.is_selected],
        "left_out": [omission.as_json() for omission in omissions],
        "cases": [case_json(report, verdict) for verdict in report.verdicts],
    }
    return json.dumps(fields, indent=1).encode() + b"\n"


def add_suite(root: Element, name: str, report: Report) -> Element:
    suite = SubElement(root, "testsuite", name=name)
    pairs = [("suite_version", VERSION), ("result", report.result), *report.settings().items()]
    pairs += [("not_run" if it.is_selected else "not_selected", it.text) for it in report.selection.omissions]
    pairs += [("note", remark) for remark in report.remarks]
    properties = SubElement(suite, "properties")
    for key, value in pairs:
        SubElement(properties, "property", name=key, value=printable(value))
    return suite


def as_junit(report: Report) -> bytes:
    root = Element("testsuites", name="pulsepack-conformance")
    for profile, verdicts in report.by_profile().items():
        suite = add_suite(root, profile, report)
        for verdict in verdicts:
            name, time = verdict.name, f"{verdict.seconds:.4f}"
            case = SubElement(suite, "testcase", classname=group_of(name), name=name, time=time)
            message = printable(verdict.problem or STALE_ENTRY)
            if verdict.fails_run:
                SubElement(case, "failure", message=message).text = report.failure_text(verdict)
            elif verdict.known:
                SubElement(case, "skipped", message=f"known failure: {message}")
    if not report.is_whole:  # Few viewers show properties, and all show skipped tests.
        suite = add_suite(root, "not-run", report)
        for omission in (omission for omission in report.selection.omissions if omission.is_selected):
            case = SubElement(suite, "testcase", classname="not-run", name=printable(omission.text), time="0")
            SubElement(case, "skipped", message=printable(omission.text))
    for element in [root, *root]:
        for attribute, tag in ("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped"):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
