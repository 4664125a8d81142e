"""The creates table as a bar chart."""

from bench.creates import SCENARIOS
from bench.results import Samples

ROW, LEFT, WIDTH, PANEL = 24, 80, 170, 300


def svg(samples: Samples, contenders: list[str]) -> str:
    most = max(samples.median("rate", scenario, name) for scenario in SCENARIOS for name in contenders)
    parts = []
    for column, scenario in enumerate(SCENARIOS):
        left = LEFT + column * PANEL
        parts.append(f'<text x="{left}" y="22" font-weight="bold">{scenario}, pods/s</text>')
        for row, name in enumerate(contenders):
            rate, top = samples.median("rate", scenario, name), 34 + row * ROW
            length, colour = WIDTH * rate / most, "#2f6fde" if name.startswith("Berth") else "#98a2b3"
            parts += [
                f'<text x="{left - 6}" y="{top + 13}" text-anchor="end">{name}</text>',
                f'<rect x="{left}" y="{top}" width="{length:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{left + length + 5:.0f}" y="{top + 13}">{rate:.0f}</text>',
            ]
    size = f'width="{len(SCENARIOS) * PANEL + 10}" height="{44 + len(contenders) * ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
