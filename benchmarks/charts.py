"""Small line charts as SVG, legible on a light or a dark page."""

import math
from collections.abc import Iterator, Mapping, Sequence

WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM = 640, 260, 48, 52, 620, 216
COLOURS = ("#1f77d0", "#e0711c", "#2e9e5b")
GREY = "#808890"

Points = Sequence[tuple[float, float]]


def charts(results: dict) -> Iterator[tuple[str, str]]:
    """The name and text of each chart whose scenario ran."""
    if awaited := results.get("awaited"):
        shares = {
            name: [(seconds, percent) for percent, seconds in enumerate(figures["delay_percentiles"], 1)][::2]
            for name, figures in awaited.items()
        }
        yield "delay", line_chart("Awaited: % of barriers fired", "seconds after the last run's end", shares)
    if "medium" in results and "large" in results:
        rates = {
            "xws, 200 barriers": results["medium"]["xws"],
            "hand-written, 200 barriers": results["medium"]["hand-written"],
            "xws, 10,000 barriers": results["large"]["xws"],
        }
        lines = {name: _smoothed(figures["requests_by_second"]) for name, figures in rates.items()}
        yield "requests", line_chart("Requests a second per workspace", "seconds from a cold start", lines)


def _smoothed(by_second: list[float], span: int = 15) -> Points:
    return [(at + span / 2, sum(by_second[at : at + span]) / span) for at in range(0, len(by_second) - span + 1, span)]


def line_chart(title: str, x_label: str, lines: Mapping[str, Points]) -> str:
    x_ticks = _ticks(max(x for points in lines.values() for x, _ in points))
    y_ticks = _ticks(max(y for points in lines.values() for _, y in points))

    def across(x: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * x / x_ticks[-1])

    def up(y: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * y / y_ticks[-1])

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        f'font-family="sans-serif" font-size="12" fill="{GREY}">',
        f'<text x="{LEFT}" y="16" font-size="14" font-weight="bold">{title}</text>',
        f'<text x="{(LEFT + RIGHT) // 2}" y="{BOTTOM + 36}" text-anchor="middle">{x_label}</text>',
    ]
    parts += [f'<text x="{across(x)}" y="{BOTTOM + 17}" text-anchor="middle">{x:g}</text>' for x in x_ticks]
    for y in y_ticks:
        parts.append(f'<path d="M{LEFT} {up(y)}H{RIGHT}" stroke="{GREY}" stroke-opacity=".3"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{up(y) + 4}" text-anchor="end">{y:g}</text>')
    for number, ((name, points), colour) in enumerate(zip(lines.items(), COLOURS, strict=False)):
        path = " ".join(f"{across(x)},{up(y)}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<text x="{LEFT + 195 * number}" y="37" fill="{colour}">&#9632; {name}</text>')
    return "\n".join([*parts, "</svg>\n"])


def _ticks(most: float) -> list[float]:
    power = 10 ** math.floor(math.log10(most / 8))
    step = next(factor * power for factor in (1, 2, 5, 10) if 8 * factor * power >= most)
    return [step * number for number in range(math.ceil(most / step) + 1)]
