"""The verdicts as JUnit XML, in which a CI server shows each item as a test."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.summary import Summary

_INVALID_XML_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render_junit_xml(summary: Summary, items: Sequence[ItemReport]) -> bytes:
    """Render a flagged item as failed unless accepted, an unchecked or annulled one as skipped."""
    root, accepted = Element("testsuites"), summary.provenance.settings.accepted
    obstacles = summary.list_rule_obstacles()
    for name, section in summary.sections.items():
        suite = SubElement(root, "testsuite", name=name)
        # The whole exam's warning fails each suite, unless the section has the same code.
        by_code = {warning.code: warning for scope, warning in obstacles if scope in (None, name)}
        for warning in (*section.blocking_warnings, *by_code.values()):
            case = SubElement(suite, "testcase", classname=name, name=warning.code)
            SubElement(case, "failure", type="section", message=warning.message)
        for item in (item for item in items if item.section == name):
            case = SubElement(suite, "testcase", classname=name, name=item.item_id)
            flags = " ".join(flag.message for flag in item.flags)
            if item.item_id in accepted:
                SubElement(case, "system-out").text = f"Accepted: {accepted[item.item_id]}\n{flags}"
            elif item.flags:
                SubElement(case, "failure", type=item.verdict, message=flags)
            elif item.annulled or item.verdict == "unchecked":
                SubElement(case, "skipped", message=item.unchecked_reason or "It is annulled.")
        for attribute, path in (
            ("tests", "testcase"),
            ("failures", "*/failure"),
            ("skipped", "*/skipped"),
        ):
            suite.set(attribute, str(len(suite.findall(path))))
    return _INVALID_XML_CHARACTERS.sub("\ufffd", tostring(root, "unicode")).encode()
