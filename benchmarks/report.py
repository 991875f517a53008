"""Markdown tables, and the chart."""

from html import escape


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


def number(value):
    """To three significant figures."""
    return f"{float(f'{value:.3g}'):,.10g}"


def micros(seconds):
    return number(seconds * 1e6)


def millis(seconds):
    return number(seconds * 1e3)


def times(ratio):
    return f"{ratio:.1f}\N{MULTIPLICATION SIGN}"


def megabytes(size):
    return f"{size / 1e6:,.0f}"


def chart(rows):
    """An SVG of (label, our CPU, a2a-sdk's CPU), with a2a-sdk's bar at full length in each row."""
    left, width, step = 250, 400, 44
    shapes = []
    for index, (label, ours, theirs) in enumerate(rows):
        y, length = 48 + index * step, max(width * ours / theirs, 2)
        shapes += [
            f'<text x="{left - 10}" y="{y + 20}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="15" fill="#b6bcc6"/>',
            f'<text x="{left + width + 8}" y="{y + 12}">a2a-sdk {micros(theirs)}</text>',
            f'<rect x="{left}" y="{y + 17}" width="{length:.1f}" height="15" fill="#2563eb"/>',
            f'<text x="{left + length + 8:.1f}" y="{y + 29}" font-weight="bold">'
            f"a2awire {micros(ours)} ({times(theirs / ours)} less)</text>",
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {56 + len(rows) * step}"'
            ' font-family="sans-serif" font-size="13" fill="#1f2937">',
            '<rect width="100%" height="100%" fill="white"/>',
            '<text x="16" y="28" font-size="16">Server CPU for one task or chunk, in µs</text>',
            *shapes,
            "</svg>\n",
        ]
    )
