"""The file of a case, which people edit and share."""

from minutebook.cases.check import check
from minutebook.cases.files import case_text, parse_case
from minutebook.cases.observed import Call, ObservedRun, Said
from tests.fuzz.harness import Parser
from tests.fuzz.mutations import spoil_bytes

_CASE = rb"""minutebook_case: 1
expect:
  tool_sequence: [Read, {tool: 'B*', arguments: {n: 5, on: [true, null], at: {a: ./b}}}]
  text: '(?i)\bdone'
  commands: [make]
  max_spend_usd: 0.25
forbid:
  tools:
    - tool: Bash
      matching: {command: "rm\\s+-rf \u00e9"}
prompts:
  - {text: Go, attachments: [{media_type: image/png, data: !!binary aGk=}]}
context:
  - role: assistant
    calls:
      - tool: Bash
        arguments: {command: ls}
        result: |
          a.py
"""
_RUN = ObservedRun(calls=[Call("Read", {}), Call("Bash", {"n": "5"})], said=[Said("Done")])


def case_file(_scratch):
    def feed(data):
        case = parse_case(data, "a.yaml")
        parse_case(case_text(case).encode(), "a.yaml")
        case.context_entries()
        check(case, _RUN)

    return Parser([_CASE], spoil_bytes, feed)
