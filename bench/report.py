"""The table that a benchmark run ends with, in Markdown."""

from collections.abc import Mapping, Sequence

from bench.harness import CUPY, FLOOR, LITERAL, OURS, Results, Row

_HEADER = ["operator", "shape", "pass", "ms", "GB/s", "peak MB", "over literal", "its MB"]
_HEADER += ["over plain", "best plain", "its MB", "of floor"]
_GPU_HEADER = ["replayed ms", "over replayed plain", "of replayed floor", "over CuPy"]


def markdown(lines: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in ruled]


def _ratio(slower: float | None, faster: float | None) -> str:
    if slower is None or faster is None:
        return "-"
    return f"{slower / faster:.{0 if slower > 10 * faster else 2}f}x"


def _plain_names(row: Row) -> list[str]:
    others = (name for name in row.timings if name not in (OURS, LITERAL, FLOOR, CUPY))
    return [name for name in others if not row.timings[name].approximate]


def _seconds(row: Row, name: str | None) -> float | None:
    return row.timings[name].seconds if name in row.timings else None


def _verdict(row: Row, best: str | None) -> str:
    targets = row.targets
    has_literal = targets.over_literal or targets.of_literal_memory
    needed = (OURS, best or "", FLOOR, LITERAL if has_literal else OURS)
    if not set(needed) <= row.timings.keys():
        return "-"
    ours, plain, floor, literal = (row.timings[name] for name in needed)
    met = {
        "plain": plain.seconds >= targets.over_plain * ours.seconds
        or ours.seconds <= targets.or_of_floor * floor.seconds,
        "literal": literal.seconds >= targets.over_literal * ours.seconds,
        "memory": not targets.of_literal_memory
        or ours.peak_bytes <= targets.of_literal_memory * literal.peak_bytes,
    }
    missed = [name for name, held in met.items() if not held]
    return "MISSED " + ", ".join(missed) if missed else "met"


def _megabytes(row: Row, name: str | None) -> str:
    peak = row.timings[name].peak_bytes if name in row.timings else 0
    return f"{peak / 1e6:.1f}" if peak else "-"


def _gpu_cells(row: Row) -> list[str]:
    replayed = {name: t.replayed_seconds for name, t in row.timings.items() if t.replayed_seconds}
    plain = min((replayed[name] for name in _plain_names(row) if name in replayed), default=None)
    return [
        f"{replayed[OURS] * 1e3:.4f}",
        _ratio(plain, replayed[OURS]),
        _ratio(replayed[OURS], replayed.get(FLOOR)),
        _ratio(_seconds(row, CUPY), _seconds(row, OURS)),
    ]


def table(results: Results, on_gpu: bool) -> list[str]:
    lines = [_HEADER + (_GPU_HEADER if on_gpu else ["target"])]
    for (operator, shape, passes), row in results.items():
        if OURS not in row.timings:
            continue
        ours = row.timings[OURS]
        best = min(_plain_names(row), key=lambda name: row.timings[name].seconds, default=None)
        cells = [
            operator,
            "x".join(map(str, shape)),
            passes,
            f"{ours.seconds * 1e3:.3f}",
            f"{ours.moved_bytes / ours.seconds / 1e9:.0f}",
            _megabytes(row, OURS),
            _ratio(_seconds(row, LITERAL), ours.seconds),
            _megabytes(row, LITERAL),
            _ratio(_seconds(row, best), ours.seconds),
            best or "-",
            _megabytes(row, best),
            _ratio(ours.seconds, _seconds(row, FLOOR)),
        ]
        lines.append(cells + (_gpu_cells(row) if on_gpu else [_verdict(row, best)]))
    return markdown(lines)


def grid(corner: str, cells: Mapping[str, Mapping[str, str]]) -> list[str]:
    """A table of cells by row and then by column."""
    columns = list({name: None for row in cells.values() for name in row})
    rows = [[label, *(row.get(name, "-") for name in columns)] for label, row in cells.items()]
    return markdown([[corner, *columns], *rows])


def solver_table(results: Results) -> list[str]:
    """Every contender's time and error, for the rows that have errors."""
    cells = {
        f"{'x'.join(map(str, shape))}, {passes}": {
            name: f"{timing.seconds * 1e3:.1f} ({timing.error:.0e})"
            for name, timing in row.timings.items()
            if timing.error is not None
        }
        for (_, shape, passes), row in results.items()
    }
    cells = {label: row for label, row in cells.items() if row}
    return ["", *grid("ms (subspace error)", cells)] if cells else []
