"""The rates of creates, as a bar chart."""

from bench import creates, headline
from bench.results import Samples

ROW, LEFT, WIDTH, PANEL_WIDTH, PANEL_HEIGHT = 24, 80, 260, 400, 190
PANELS = {headline.SCENARIO: (creates.BUILT_IN, creates.BERTH)} | dict.fromkeys(
    creates.SCENARIOS, creates.NAMES
)


def svg(samples: Samples) -> str:
    most = max(samples.median("rate", scenario, name) for scenario, names in PANELS.items() for name in names)
    parts = []
    for number, (scenario, contenders) in enumerate(PANELS.items()):
        left, above = LEFT + number % 2 * PANEL_WIDTH, number // 2 * PANEL_HEIGHT
        parts.append(f'<text x="{left}" y="{above + 22}" font-weight="bold">{scenario}, pods/s</text>')
        for row, name in enumerate(contenders):
            rate, top = samples.median("rate", scenario, name), above + 34 + row * ROW
            length, colour = WIDTH * rate / most, "#2f6fde" if name.startswith("Berth") else "#98a2b3"
            parts += [
                f'<text x="{left - 6}" y="{top + 13}" text-anchor="end">{name}</text>',
                f'<rect x="{left}" y="{top}" width="{length:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{left + length + 5:.0f}" y="{top + 13}">{rate:.0f}</text>',
            ]
    size = f'width="{2 * PANEL_WIDTH}" height="{2 * PANEL_HEIGHT}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
