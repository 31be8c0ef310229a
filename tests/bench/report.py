"""The results, as Markdown tables and as a chart."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from bench.cases import START_ROWS, Target
from bench.quorum import Runs
from bench.race import Race

_LOADER_COLOUR, _SERVER_COLOUR = "#1f6fb2", "#e3a72f"
_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _LINE = 720, 120, 520, 24


def _table(head: str, rows: Iterable[Sequence[str]]) -> str:
    names = head.split("|")
    return "\n".join(f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows))


def costs(races: Sequence[Race]) -> str:
    rows = []
    for race in races:
        case = f"{race.name}: {race.rows:,} of {race.record_bytes:,.0f} bytes"
        for label, runs in race.runs.items():
            cost, cpus = race.median(label), [run.cpu for run in runs]
            cpu = (f"**{cost.cpu:.2f}**", f"{min(cpus):.2f} to {max(cpus):.2f}" if len(runs) > 1 else "one run")
            memory = f"{cost.peak_bytes / 2**20:.0f}" if cost.peak_bytes else ""
            shares = (f"{cost.loader_cpu:.2f}", f"{cost.server_cpu:.2f}")
            rows.append((case, label, f"{cost.rows_per_second:,.0f}", *cpu, *shares, memory))
            case = ""
    return _table("Case|Run|Rows/s|CPU, µs/row|Range|Loader|ClickHouse|Loader's peak, MiB", rows)


def targets(all_targets: Sequence[Target]) -> str:
    def row(target: Target) -> tuple[str, ...]:
        value = f"{target.value:.0f}{target.unit}" if target.unit else f"{target.value:.2f}"
        bound = f"at {'least' if target.is_minimum else 'most'} {target.bound:g}{target.unit}"
        return target.measure, value, bound, "met" if target.is_met else "**missed**"

    return _table("Measure|Result|Target|Verdict", map(row, all_targets))


def quorums(results: Mapping[str, Runs]) -> str:
    def row(label: str, runs: Runs) -> tuple[str, ...]:
        speeds = runs.rows_per_second
        spread = f"{min(speeds):,.0f} to {max(speeds):,.0f}" if len(speeds) > 1 else "one run"
        latencies = (f"{runs.percentile(number):.0f} ms" for number in (50, 99))
        return label, f"{statistics.median(speeds):,.0f}", spread, *latencies

    head = "On two replicas|Rows/s|Range|Produce to queryable, median|p99"
    return _table(head, (row(label, runs) for label, runs in results.items()))


def chart(races: Sequence[Race]) -> str:
    """CPU per row as stacked bars. Each race has its own scale."""

    def text(x: float, y: float, words: str, attributes: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y + 14:.0f}" {attributes}>{escape(words)}</text>'

    def bar(x: float, y: float, width: float, colour: str) -> str:
        return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="18" fill="{colour}"/>'

    shapes = [text(10, 10, "CPU microseconds per row; each case has its own scale")]
    for x, name, colour in ((480, "loader", _LOADER_COLOUR), (570, "ClickHouse", _SERVER_COLOUR)):
        shapes += [bar(x, 10, 18, colour), text(x + 24, 10, name)]
    y = 10 + _LINE
    for race in (race for race in races if race.rows != START_ROWS):
        shapes.append(text(10, y + 8, race.name, 'font-weight="bold"'))
        y += _LINE + 8
        medians = {label: race.median(label) for label in race.runs}
        scale = _BAR_WIDTH / max(cost.cpu for cost in medians.values())
        for label, cost in medians.items():
            own, whole = cost.loader_cpu * scale, cost.cpu * scale
            shapes += [
                text(_LABEL_WIDTH - 8, y, label, 'text-anchor="end"'),
                bar(_LABEL_WIDTH, y, own, _LOADER_COLOUR),
                bar(_LABEL_WIDTH + own, y, whole - own, _SERVER_COLOUR),
                text(_LABEL_WIDTH + whole + 6, y, f"{cost.cpu:.2f}"),
            ]
            y += _LINE
    size = f'width="{_WIDTH}" height="{y + 10}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
