import json

import pytest

from tests.importers.test_public_samples import SAMPLES
from tests.importers.trajectories import (
    RUN,
    answer,
    calling,
    copied,
    pretty,
    prompt,
    trajectory,
    with_subagent,
)

BAKING = [prompt("Bake"), answer("Mixing"), answer("Baked", 200)]


def load(desk, document, name="trial/trajectory.json"):
    return desk.load(pretty(document), name=name)


def spent(desk):
    [total] = desk.book.usage()
    return total.input_tokens


def test_steps_become_messages_with_their_calls_results_and_usage(desk):
    metrics = {"prompt_tokens": 100, "completion_tokens": 9, "cached_tokens": 60, "cost_usd": 0.5}
    metrics["extra"] = {"cache_creation_input_tokens": 30, "reasoning_tokens": 4}
    looking = {"reasoning_content": "Hm", "timestamp": "2026-03-02T09:00:00Z", "metrics": metrics}
    terminal = {"observation": {"results": [{"content": "$ "}]}, "metrics": None}
    document = trajectory(
        {"source": "system", "message": "Be brief"},
        prompt([{"type": "text", "text": "Bake"}, {"type": "image", "source": {"path": "a.png"}}]),
        answer("Looking", **looking, **calling("c1", "No flour", extra={"is_error": True})),
        answer("Typing", **terminal),
    )

    report = load(desk, document)

    assert [(it.role, it.injected, [p.type for p in it.parts]) for it in desk.messages(report)] == [
        ("system", False, ["text"]),
        ("user", False, ["text", "media"]),
        ("assistant", False, ["reasoning", "text", "tool_call"]),
        ("tool", False, ["tool_result"]),
        ("assistant", False, ["text"]),
        ("user", True, ["text"]),
    ]
    assert desk.messages(report)[3].parts[0].failed
    row = desk.row(report)
    assert (row.title, row.harness, row.model) == ("Bake", "baker", "oven-1")
    usage = row.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == (10, 60, 30)
    assert (usage.output_tokens, usage.reasoning_tokens, usage.cost_usd) == (9, 4, 0.5)
    assert desk.original(report) == report.path.read_bytes()


@pytest.mark.parametrize("session_id", ["PLACEHOLDER", RUN])
@pytest.mark.parametrize("order", [1, -1], ids=["in order", "continuation first"])
def test_a_continuation_counts_neither_its_copies_nor_its_totals(desk, session_id, order):
    first = trajectory(*BAKING, session_id=session_id, continued_trajectory_ref="b.json")
    totals = {"total_prompt_tokens": 9999, "total_cost_usd": 9}
    steps = *map(copied, BAKING), answer("Sliced", 400)
    second = trajectory(*steps, session_id=session_id, final_metrics=totals)

    reports = {name: load(desk, it, name) for name, it in [("a", first), ("b", second)][::order]}

    assert [it.inherited for it in desk.messages(reports["b"])] == [True, True, True, False]
    assert desk.texts(reports["a"]) == ["Bake", "Mixing", "Baked"]
    assert desk.row(reports["b"]).title == f"Continuation of {session_id}"
    assert spent(desk) == 700
    assert "cost_usd" in desk.row(reports["b"]).usage.unreported


@pytest.mark.parametrize("differing", [0, 1, 2])
def test_trials_that_share_a_placeholder_id_are_separate_sessions(desk, differing):
    steps = [it | {"message": "Other"} if n == differing else it for n, it in enumerate(BAKING)]

    for _ in range(2):
        one = load(desk, trajectory(*BAKING), "one/trajectory.json")
        two = load(desk, trajectory(*steps), "two/trajectory.json")

    assert (one.status, two.status) == ("unchanged", "unchanged")
    assert desk.texts(one) == ["Bake", "Mixing", "Baked"]
    assert desk.texts(two) == [step["message"] for step in steps]
    assert spent(desk) == 600


def test_a_trajectory_that_grows_or_is_copied_stays_one_session(desk):
    first = load(desk, trajectory(*BAKING[:2]))
    grown = load(desk, trajectory(*BAKING))
    copy = desk.load(json.dumps(trajectory(*BAKING)).encode(), name="elsewhere/renamed.json")

    assert (grown.status, grown.session_id) == ("updated", first.session_id)
    assert copy.session_id == first.session_id
    assert desk.texts(first) == ["Bake", "Mixing", "Baked"]
    assert spent(desk) == 300


def test_a_longer_copy_does_not_bring_back_a_redacted_step(desk):
    first = load(desk, trajectory(*BAKING))
    desk.book.redact(first.session_id, desk.messages(first)[1].version)

    copy = load(desk, trajectory(*BAKING, answer("Sliced")), "elsewhere/trajectory.json")

    assert copy.session_id == first.session_id
    assert desk.texts(first) == ["Bake", "Baked", "Sliced"]


def test_totals_supply_only_what_no_step_reports(desk):
    totals = {"total_prompt_tokens": 50, "total_cached_tokens": 20, "total_cost_usd": 0.25}
    bare = trajectory(prompt("Bake"), answer("Baked", metrics=None), final_metrics=totals)

    usages = [
        desk.row(load(desk, document, f"{number}.json")).usage
        for number, document in enumerate([bare, trajectory(*BAKING, final_metrics=totals)])
    ]

    assert [(it.input_tokens, it.cost_usd) for it in usages] == [(30, 0.25), (300, 0.25)]
    assert "output_tokens" in usages[0].unreported
    assert "cache_read_tokens" in usages[1].unreported


@pytest.mark.parametrize(
    ("step", "totals", "spend"),
    [
        ({"metrics": {"prompt_tokens": 1000}}, {"total_cost_usd": 0.25}, 0.25),
        ({"metrics": {"cost_usd": 0.25}}, {"total_prompt_tokens": 1000}, 0.25),
        ({"metrics": None}, {"total_prompt_tokens": 10**6}, 3),
        ({"metrics": {"prompt_tokens": 10**6}, "llm_call_count": 9}, {}, 3),
        ({"metrics": {"prompt_tokens": 10**6}}, {}, 6),
    ],
)
def test_spend_counts_a_total_once_and_gives_a_sum_no_long_context_price(desk, step, totals, spend):
    agent = {"name": "baker", "version": "1", "model_name": "claude-sonnet-4-5"}
    document = trajectory(prompt("Bake"), answer("Baked") | step, final_metrics=totals)

    assert desk.row(load(desk, document | {"agent": agent})).spend_usd == spend


def test_an_embedded_trajectory_is_a_subagent_of_the_call_that_names_it(desk):
    report = load(desk, with_subagent())

    [child] = desk.book.sessions(parent_id=report.session_id)
    assert (child.spawn_call_id, child.usage.input_tokens) == ("c1", 40)
    assert [it.text for it in desk.book.transcript("counter")] == ["Count them", "Three loaves"]
    assert desk.texts(report) == ["Bake", "Asking", "Counted"]


def test_a_summarisers_file_is_a_subagent_of_its_run(desk):
    summary = trajectory(*BAKING, session_id=f"{RUN}-summarization-1-summary")
    child = load(desk, summary, "trajectory.summarization-1-summary.json")
    parent = load(desk, trajectory(*BAKING, session_id=RUN))

    assert desk.row(child).parent_id == parent.session_id


@pytest.mark.parametrize("whole", [False, True], ids=["redacted", "erased"])
def test_a_subagents_text_goes_from_the_original_and_stays_gone(desk, whole):
    report = load(desk, document := with_subagent("marmot"))
    [child] = desk.book.sessions(parent_id=report.session_id)

    if whole:
        desk.book.erase_session(child.id)
    else:
        desk.book.redact(child.id, list(desk.book.transcript(child.id))[1].version)
    assert b"marmot" not in desk.original(report)
    document["steps"].append(answer("Sliced"))

    assert load(desk, document).status == "updated"
    assert b"marmot" not in desk.original(report)
    assert b"Asking" in desk.original(report)
    assert desk.texts(report) == ["Bake", "Asking", "Counted", "Sliced"]


def test_a_file_with_a_trajectory_on_each_line_has_a_session_for_each(desk):
    path = desk.write(trajectory(*BAKING), trajectory(prompt("Sweep")), name="all.jsonl")

    assert [desk.texts(it)[0] for it in desk.run(path)] == ["Bake", "Sweep"]


def test_an_unknown_source_and_a_count_that_is_no_number_are_reported(desk):
    report = load(desk, trajectory(prompt("Bake", source="User"), answer("Baked", "1,200")))

    assert [it.what.partition(" is ")[0] for it in report.problems] == [
        "the source of step 1",
        "prompt_tokens of step 2",
    ]
    assert "input_tokens" in desk.row(report).usage.unreported


def test_a_trajectory_without_steps_fails_and_says_why(desk):
    report = load(desk, trajectory() | {"steps": None})

    assert (report.status, report.reason) == ("failed", "The ATIF trajectory has no list of steps.")


def test_harbors_own_continued_trajectory_counts_each_step_once(desk):
    if not (folder := SAMPLES.parent / "formats" / "atif").is_dir():
        pytest.skip("The public ATIF samples are not beside this checkout.")

    reports = desk.run(folder)

    assert [it.status for it in reports] == ["imported"] * 2
    [total] = desk.book.usage()
    assert (total.input_tokens, total.output_tokens) == (2252 + 4250, 160 + 530)
    assert all(desk.original(it) == it.path.read_bytes() for it in reports)


@pytest.mark.parametrize("layout", ["{}/agent/trajectory.json", "{}/trajectory.json"])
def test_equal_trials_in_their_own_folders_each_count_once(desk, layout):
    def trial(name, *more):
        return load(desk, trajectory(*BAKING, *more), layout.format(name)).session_id

    one, two = trial("job/bake__a"), trial("job/bake__b")

    assert (one != two, spent(desk)) == (True, 600)
    assert [trial(f"backup/{it}") for it in ("bake__b", "bake__a")] == [two, one]
    assert desk.book.reparse_session(two).status == "unchanged"
    assert (trial("job/bake__b", answer("Sliced")), spent(desk)) == (two, 700)


def test_a_trial_that_has_times_or_was_moved_is_no_second_trial(desk):
    dated = trajectory(prompt("Sweep", timestamp="2026-03-02T09:00:00Z"), answer("Swept"))
    for folder in ("one", "two"):
        load(desk, dated, f"dated-{folder}/trajectory.json")
        load(desk, trajectory(*BAKING), f"{folder}/trajectory.json").path.unlink()

    assert (len(list(desk.book.sessions())), spent(desk)) == (2, 400)
