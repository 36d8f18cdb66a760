"""Writes results as JUnit XML: a suite for each agent, and in it a test for each case."""

import re
from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from minutebook.trials.results import CaseResult, Results, Try

# XML 1.0 cannot hold most of these, even as references. The rest would act on a terminal.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_TAGS = {"failed": "failure", "error": "error"}


def junit_xml(results: Results) -> bytes:
    cases = defaultdict[str, list[Element]](list)
    for result, tries in results.by_case():
        cases[result.agent].append(_test_case(result, tries))
    root = _counted("testsuites", "minutebook", [it for own in cases.values() for it in own])
    for agent, own in cases.items():
        root.append(suite := _counted("testsuite", agent, own))
        suite.set("skipped", "0")
        suite.extend(own)
    indent(root)
    for element in root.iter():
        element.text = element.text and _writable(element.text)
        element.attrib = {name: _writable(value) for name, value in element.attrib.items()}
    written: bytes = tostring(root, "utf-8", xml_declaration=True)
    return written + b"\n"


def _counted(tag: str, name: str, cases: Sequence[Element]) -> Element:
    return Element(
        tag,
        name=name,
        tests=str(len(cases)),
        failures=str(sum(it.find("failure") is not None for it in cases)),
        errors=str(sum(it.find("error") is not None for it in cases)),
        time=f"{sum(float(it.attrib['time']) for it in cases):.3f}",
    )


def _test_case(result: CaseResult, tries: Sequence[Try]) -> Element:
    seconds = sum(it.seconds for it in tries)
    case = Element("testcase", classname=result.agent, name=result.case, time=f"{seconds:.3f}")
    if result.outcome != "passed":
        first = next(it for it in tries if it.outcome == result.outcome)
        count = f"{result.passes} of {result.tries} tries passed. " * (result.tries > 1)
        about = {"type": first.key or result.outcome, "message": count + first.message}
        failed = [it for it in tries if it.outcome != "passed"]
        SubElement(case, _TAGS[result.outcome], about).text = "\n".join(map(_line, failed))
    SubElement(case, "system-out").text = "\n".join(map(_line, tries))
    return case


def _line(it: Try) -> str:
    where = f", in session {it.session_id}" if it.session_id else ""
    return " ".join([f"Try {it.number}{where}: {it.outcome}.", *it.remarks])


def _writable(text: str) -> str:
    return _UNWRITABLE.sub(lambda found: ascii(found[0])[1:-1], text)
