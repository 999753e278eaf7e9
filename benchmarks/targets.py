"""The targets, and how each is read from the scenarios' figures."""

from collections.abc import Iterator
from statistics import mean
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    target: str
    measured: str
    met: bool | None  # None for a figure that has no target


def large(figures: dict) -> Iterator[Row]:
    ours = figures["xws"]
    yield _firings("Large", ours)
    yield Row("Large: replies of 429", "0", str(ours["throttled"]), ours["throttled"] == 0)
    polls = ours["poll_cycle_mean"]
    measured = f"{polls:.0f} ({ours['cycle_mean']:.0f} with fast checks and probes)"
    yield Row("Large: requests of polls, per cycle and workspace", "≤ 60", measured, polls <= 60)
    yield Row("Large: cold start", "≤ 300 s", f"{ours['warm_seconds']:.0f} s", ours["warm_seconds"] <= 300)
    yield Row("Large: delay from a run's end to the event", "", _delay(ours), None)
    yield Row("Large: CPU", "", f"{ours['cpu_share']:.1%} of a core", None)


def night(figures: dict) -> Iterator[Row]:
    yield _firings("Night", figures)
    most = figures["poll_cycle_most"]
    measured = f"{most} (mean {figures['poll_cycle_mean']:.0f})"
    yield Row("Night: requests of polls in the busiest cycle", "≤ 60", measured, most <= 60)


def quiet(figures: dict) -> Iterator[Row]:
    ours, peer = figures["xws"], figures["hand-written"]
    yield Row("Quiet: cold start", "≤ 45 s", f"{ours['warm_seconds']:.0f} s", ours["warm_seconds"] <= 45)
    most = ours["cycle_most"]
    yield Row("Quiet: all requests, per cycle and workspace", "≤ 10", str(most), most <= 10)
    fired = ours["fired"] == ours["barriers"] and not ours["missed"] + ours["extra"]
    measured = f"{ours['fired']:,} fired, the last after {ours['delay_most']:.1f} s"
    yield Row("Quiet: when all jobs run", "all fire in 20 s", measured, fired and ours["delay_most"] <= 20)
    measured = f"{peer['died']:,} died, on {peer['throttled']:,} replies of 429 (xws: {ours['throttled']})"
    yield Row("Quiet: the hand-written barriers", "", measured, None)


def awaited(figures: dict) -> Iterator[Row]:
    yield _firings("Awaited", figures["xws"])
    ours, written, official = (figures[name]["delay_median"] for name in ("xws", "hand-written", "official"))
    measured = f"{ours:.1f} s; hand-written {written:.1f} s, official {official:.1f} s"
    yield Row("Awaited: median delay", "≤ 1/5 of the peers'", measured, ours <= min(written, official) / 5)
    ours, written, official = (figures[name]["cycle_mean"] for name in ("xws", "hand-written", "official"))
    measured = f"{ours:.0f}; hand-written {written:.0f}, official {official:.0f}"
    yield Row("Awaited: all requests, per cycle and workspace", "", measured, None)


def medium(figures: dict) -> Iterator[Row]:
    ours, slow, peer = figures["xws"], figures["xws-no-fast-checks"], figures["hand-written"]
    measured = f"{ours['cycle_mean']:.0f} ({slow['cycle_mean']:.0f} without fast checks); {_requests(peer)}"
    yield Row("Medium: all requests, per cycle and workspace", "", measured, None)


def small(figures: dict) -> Iterator[Row]:
    ours, peer = figures["xws"], figures["hand-written"]
    yield Row("Small: all requests, per cycle and workspace", "", f"{ours['cycle_mean']:.0f}; {_requests(peer)}", None)


def imports(figures: dict) -> Iterator[Row]:
    ours, official = figures["xws"], figures["official"]
    measured = f"{ours / official:.2f} ({ours * 1000:.0f} ms against {official * 1000:.0f} ms)"
    yield Row("Importing the sensor and the operator", "≤ 0.25 of official", measured, ours <= official / 4)


def tenfold(figures: dict) -> Iterator[Row]:
    few, many = figures["few"], figures["many"]
    yield Row("Ten times the barriers: requests of polls", "no more", f"{many} against {few}", many <= few)


def month(figures: dict) -> Iterator[Row]:
    yield _firings("Month", figures)
    first, last = mean(figures["bytes_by_day"][:7]), mean(figures["bytes_by_day"][-7:])
    measured = f"{first / 1000:.0f} kB in the first week, {last / 1000:.0f} kB in the last"
    yield Row("Month: memory", "flat (within 10%)", measured, last <= 1.1 * first)


def periods(figures: dict) -> Iterator[Row]:
    ours, plain, year, broken = (figures[name] for name in ("with", "without", "year", "broken"))
    measured, met = f"{ours['requests']:,} against {plain['requests']:,}", ours["requests"] <= plain["requests"]
    yield Row("Periods: requests in a day", "no more than without", measured, met and ours["launches"] == 1)
    for kind, each, most in (("quiet", ours, 0.5), ("busy", figures["busy"], 1.25)):
        measured = f"{each['share']:.2f} ({each['requests']:,})"
        yield Row(f"Periods: a day in {kind} workspaces", f"≤ {most} of the loop's", measured, each["share"] <= most)
    for what, each, most in (("in a year", year, 64_000), ("with a job broken for 60 days", broken, 256_000)):
        yield Row(f"Periods: largest state {what}", f"≤ {most:,}", f"{each['bytes']:,} bytes", each["bytes"] <= most)
        yield Row(f"Periods: each day fired once {what}", "yes", str(each["once_each"]), each["once_each"])
    ratio = year["last_week"] / year["first_week"]
    measured = f"{ratio:.2f} ({year['last_week'] * 1000:.2f} ms against {year['first_week'] * 1000:.2f} ms)"
    yield Row("Periods: an evaluation in the last week, against the first", "≤ 2", measured, ratio <= 2)


def few(figures: dict) -> Iterator[Row]:
    for case in figures["cases"]:
        most = 0.5 if case["kind"] == "quiet" and case["barriers"] * case["jobs"] >= 3 else 1.25
        what = "Few: {barriers} barriers of {jobs} jobs, every {hours} h, {kind}".format(**case)
        measured = "{share:.2f} ({requests:,}), with a delay of {delay:.1f} s".format(**case)
        how = "name" if case["by_name"] else "id"
        yield Row(f"{what}, by {how}", f"≤ {most} of the loop's", measured, case["share"] <= most)


def growth(figures: dict) -> Iterator[Row]:
    for name, most in (("backfill", 12), ("backfill, job by job", 12), ("open hours", 2), ("month", 12)):
        usual, tenfold = figures[name].values()
        ratio, written = tenfold["cpu"] / usual["cpu"], tenfold["bytes"] / 1e6
        measured = f"{ratio:.1f} ({tenfold['cpu']:.2f} s against {usual['cpu']:.2f} s); {written:.1f} MB written"
        yield Row(f"Growth, {name}: CPU at ten times the size", f"≤ {most}", measured, ratio <= most)
    for kind, (usual, tenfold) in figures["claims"].items():
        what = f"Growth: a claim's requests behind ten times the backlog, with {kind}"
        yield Row(what, "≤ twice", f"{tenfold} against {usual}", tenfold <= 2 * usual)
    for what, size in figures["deferred"].items():
        yield Row(f"Growth: a deferred sensor's arguments, {what}", "≤ 65,535", f"{size:,} bytes", size <= 65_535)


def alerts(figures: dict) -> Iterator[Row]:
    ours, plain, quarters = figures["with"], figures["without"], figures["quarters"]
    measured = f"{ours['once']:,} of {ours['barriers']:,}, within {ours['seconds']:.0f} s"
    yield Row("Outage: barriers that are in one alert", "all", measured, ours["once"] == ours["barriers"])
    yield Row("Outage: messages to their one callback", "1", f"{ours['messages']:,}", ours["messages"] == 1)
    for name in ("requests", "alert_writes", "writes_a_second", "lines", "lines_a_second"):
        yield Row(f"Outage: {name.replace('_', ' ')}", "", f"{ours[name]:,} against {plain[name]:,}", None)
    measured = f"{ours['block']:.3f} s against {plain['block']:.3f} s"
    yield Row("Outage: longest block of the loop", "< 0.2 s", measured, ours["block"] < 0.2)
    for jobs, (own, *others) in quarters.items():
        foretold, false = own["foretold"] / own["missed"], own["false"] / (own["false"] + own["foretold"])
        measured = "{foretold} of {missed} in {days:,} days".format(**own)
        yield Row(f"Quarters, {jobs} jobs: misses that at_risk foretold", "85%", measured, foretold >= 0.85)
        yield Row(f"Quarters, {jobs} jobs: minutes ahead", "30", f"{own['median']:.0f}", own["median"] >= 30)
        yield Row(f"Quarters, {jobs} jobs: false alerts", "25%", f"{own['false']}, or {false:.0%}", false <= 0.25)
        for each in others:
            measured = "{foretold} foretold, {median:.0f} minutes ahead, {false} false".format(**each)
            yield Row(f"Quarters, {jobs} jobs: at a chance of {each['chance']}", "", measured, None)


def triggerer(figures: dict) -> Iterator[Row]:
    fired, barriers = figures["fired"], figures["barriers"]
    measured = f"{fired:,} of {barriers:,}, all stored within {figures['seconds']:.0f} s"
    yield Row("Real triggerer: barriers fired", "all", measured, fired == barriers)
    steps = [step["seconds"] - step["collecting"] for step in figures["steps"] if _is_ours(step)]
    ours = sum(seconds > 0.2 for seconds in steps)
    measured = f"{ours}; " + (f"the longest step took {max(steps) * 1000:.0f} ms" if steps else "no step took 20 ms")
    yield Row("Real triggerer: blocks of 0.2 s by our code, without the collector", "0", measured, not ours)
    for step in filter(_is_ours, figures["steps"]):
        if step["seconds"] - step["collecting"] > 0.2:
            yield Row("Real triggerer: such a block was in", "", " < ".join(step["stack"][:6]) or step["task"], None)
    blocks = figures["blocks"]
    measured = f"{len(blocks)}, the longest {max(blocks):.1f} s" if blocks else "0"
    yield Row("Real triggerer: warnings of a blocked loop, from any cause", "", measured, None)


def sensors(figures: dict) -> Iterator[Row]:
    most = 3 * 24 + 16 * 10
    for form in ("windows", "cursors"):
        yield Row(f"Sensors: requests until 24 {form} wait", f"≤ {most}", str(figures[form]), figures[form] <= most)
    yield Row("Sensors: the same while they arm, on their workers", "", str(figures["arming"]), None)


def wave(figures: dict) -> Iterator[Row]:
    for form, ours in figures.items():
        measured, is_default = f"{ours['throttled']:,} of {ours['requests']:,} requests", form != "on workers"
        met = not ours["throttled"] and ours["waiting"] == 200
        yield Row(f"Wave, {form}: replies of 429", "0" if is_default else "", measured, met if is_default else None)


def neighbours(figures: dict) -> Iterator[Row]:
    calm, noisy = figures["calm"], figures["noisy"]
    measured = f"{noisy['delay']:.1f} s against {calm['delay']:.1f} s"
    yield Row("Neighbours: mean delay", "≤ twice the calm", measured, noisy["delay"] <= 2 * calm["delay"])
    yield Row("Neighbours: a job made again is found", "≤ 60 s", f"{noisy['remade']:.0f} s", noisy["remade"] <= 60)
    named, nameless = figures["remade"].values()
    yield Row("Neighbours: the same among 80 named and 80 failed jobs", "≤ 60 s", f"{named:.0f} s", named <= 60)
    yield Row("Neighbours: the same if runs have no name", "", f"{nameless:.0f} s", None)


def cold(figures: dict) -> Iterator[Row]:
    ready, long = figures["turn"]["ready"], figures["turn"]["long"]
    yield Row("Cold: a ready barrier's turn", "≤ 5 s", f"{ready:.1f} s; the histories take {long:.0f} s", ready <= 5)
    yield from _tenfold("Cold: ten times the runs", figures["usual"], figures["tenfold"])


def backlog(figures: dict) -> Iterator[Row]:
    _, long, longest = claims = figures["claim"].values()
    measured = ", ".join(map(str, claims))
    yield Row("Backlog: requests of a claim behind 50, 500, 5,000", "stops growing", measured, longest <= long)
    for form in ("worker", "asset"):
        yield from _tenfold(f"Backlog, {form}: draining ten times as many", *figures[form].values())


def store_calls(figures: dict) -> Iterator[Row]:
    return (Row(f"Store calls: a watcher's, {when}", "", str(calls), None) for when, calls in figures.items())


def rings(figures: dict, scenario: str = "Rings") -> Iterator[Row]:
    assets, once, spare = figures["assets"], figures["once"], figures["spare"]
    measured = f"{once:,} of {assets:,}, in {figures['seconds']:.0f} s"
    yield Row(f"{scenario}: assets that fired once", "all", measured, once == assets)
    yield Row(f"{scenario}: spare DAG runs", "≤ 5%", str(spare), spare <= assets / 20)


def assets(figures: dict) -> Iterator[Row]:
    return rings(figures, "Assets")


def end_to_end(figures: dict) -> Iterator[Row]:
    ours, peer = figures["xws"]["median"], figures["peer"]["median"]
    measured = f"{ours / peer:.2f} ({ours:.1f} s against {peer:.1f} s)"
    yield Row("End to end: median from a run's end to run-now", "≤ 0.2 of the peer's", measured, ours <= peer / 5)
    for step, seconds in figures["steps"].items():
        measured = f"{mean(seconds):.2f} s on average, from {min(seconds):.2f} to {max(seconds):.2f}"
        yield Row(f"End to end: then until {step}", "", measured, None)


def listing(figures: dict) -> Iterator[Row]:
    for database, seconds in figures.items():
        for what, most in (("runs", 2), ("barriers", 12)):
            ratio = seconds[what] / seconds["usual"]
            measured = f"{ratio:.1f} ({seconds[what] * 1000:.0f} ms against {seconds['usual'] * 1000:.0f} ms)"
            yield Row(f"Listing, {database}: ten times the {what}", f"≤ {most}", measured, ratio <= most)


def commands(figures: dict) -> Iterator[Row]:
    """The sizes are 100 times the barriers, or 25 times the receipts. Ten times the size may cost 12 times as much."""
    for what, few in figures["few"].items():
        most = 3 if not what.startswith("xws") else 30 if "history" in what else 120
        many = figures["many"][what]
        measured = f"{many / few:.1f} ({many:.2f} s against {few:.2f} s)"
        yield Row(f"Commands: {what}, with many against few", f"≤ {most}", measured, many <= most * few)


def limits(figures: dict) -> Iterator[Row]:
    jobs, groups, value, reply = figures["jobs"], figures["groups"], figures["value"], figures["reply"]
    is_named = all("the limit of" in job["message"] and job["timed_out"] < 65 for job in jobs)
    measured = f"after {min(job['pages'] for job in jobs)} to {max(job['pages'] for job in jobs)} pages"
    yield Row("Limits: a job's endless listing is given up", "by name", measured, is_named)
    for name, whose in (("jobs", "job's"), ("sweeps", "workspace's")):
        last = max(each["neighbours"] for each in figures[name])
        yield Row(f"Limits: 100 barriers beside a {whose} endless listing fire", "≤ 60 s", f"{last:.0f} s", last <= 60)
    is_named = all("the limit of 50 pages" in (each["message"] or "") for each in figures["long"])
    last = max(each["neighbour"] for each in figures["long"])
    yield Row("Limits: 51 pages of tasks or jobs", "by name", f"a neighbour fires in {last:.1f} s", is_named)
    measured = f"both have their answer in {reply['seconds']:.1f} s; the longest hold is {reply['hold'] * 1000:.0f} ms"
    is_met = "over the limit" in reply["message"] and reply["neighbour"] == "fired"
    yield Row("Limits: a reply of 200 MB", "by name; its neighbour fires", measured, is_met)
    refused = sum("over the limit" in message for message in figures["launch"])
    yield Row("Limits: replies of 200 MB to a login and to run-now, refused by name", "2", str(refused), refused == 2)
    measured = f"{len(groups['warnings'])} warnings; the loop's longest hold is {groups['hold'] * 1000:.0f} ms"
    yield Row("Limits: 10,000 groups", "by name", measured, "looks wrong" in groups["warnings"][0])
    slots = figures["slots"]
    measured = f"{len(slots['warnings'])} warnings; the state takes {slots['stored_bytes']:,} bytes"
    yield Row("Limits: 4,100 slots", "by name", measured, "4,000 slots are open" in "".join(slots["warnings"]))
    measured = f"the state takes {value['stored_bytes']:,} bytes"
    yield Row("Limits: a group of 1 MB", "not stored", measured, value["is_told"] and value["stored_bytes"] < 64_000)
    fitting, too_many = figures["warnings_at_parse"]
    measured = f"{too_many}, and {fitting} for 54 jobs"
    yield Row("Limits: warnings as a DAG with 55 jobs is parsed", "1", measured, (fitting, too_many) == (0, 1))


def _tenfold(what: str, usual: dict, tenfold: dict) -> Iterator[Row]:
    for cost, name in (("requests", "requests"), ("cpu", "CPU")):
        ratio = tenfold[cost] / usual[cost]
        measured = f"{ratio:.1f} ({round(tenfold[cost], 2):,} against {round(usual[cost], 2):,})"
        yield Row(f"{what}, {name}", "≤ 12", measured, ratio <= 12)


def _is_ours(step: dict) -> bool:
    """A trigger's task also runs Airflow's code around ours, so a long step is judged by its sampled stack."""
    return any("airflow_provider_xws" in frame for frame in step["stack"]) if step["stack"] else step["ours"]


def across(results: dict) -> Iterator[Row]:
    """The rows that draw on whichever scenarios ran in real time."""
    live = {name: results[name]["xws"] for name in ("large", "medium", "small", "quiet", "awaited") if name in results}
    if not live:
        return
    peak = max(ours["peak_share"] for ours in live.values())
    yield Row("Any load: share of a published limit in the busiest second", "≤ 0.50", f"{peak:.2f}", peak <= 0.5)
    for what, clock in (("", "cpu_without_gc"), (", with Python's garbage collector", "cpu")):
        seconds = max(ours["longest"][clock] for ours in live.values())
        yield Row(f"Any load: longest hold of the loop{what}", "≤ 100 ms", f"{seconds * 1000:.0f} ms", seconds <= 0.1)
    if "medium" in results:
        peer = results["medium"]["hand-written"]
        measured = f"{peer['longest']['cpu'] * 1000:.0f} ms"
        yield Row("Medium: the hand-written barriers' longest hold, with the collector", "", measured, None)


def _firings(scenario: str, figures: dict) -> Row:
    faults = figures["missed"] + figures["extra"] + figures.get("died", 0)
    measured = f"{figures['missed']} missed of {figures['due']:,}, {figures['extra']} doubled or wrong"
    return Row(f"{scenario}: missed or doubled firings", "0", measured, figures["due"] > 0 and not faults)


def _requests(peer: dict) -> str:
    return f"hand-written {peer['cycle_mean']:.0f}, with {peer['throttled']} replies of 429 and {peer['died']} dead"


def _delay(figures: dict) -> str:
    return f"median {figures['delay_median']:.1f} s, at most {figures['delay_most']:.1f} s"
