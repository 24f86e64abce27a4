"""The results of tools/bench-scale as Markdown."""

from scale_case import Row


def table(title: str, header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
    return "\n".join([title, "", *lines, ""])


def describe(case: Row) -> str:
    return f"{case['size'] / 1e9:.2f} GB in {case['tensors']:,} tensor{'s' * (case['tensors'] != 1)}"


def times(cost: Row) -> str:
    return f"{cost['seconds']:.2f} ({cost['cpu_seconds']:.1f})"


def mebibytes(cost: Row) -> str:
    return f"{cost['peak_memory'] / 2**20:,.0f}"


def command_table(case: Row) -> str:
    rows = [
        [
            row["command"],
            times(row),
            f"{row['seconds'] / case['size'] * 1e9:.2f}",
            mebibytes(row),
            f"{row['stored_bytes'] / 1e6:,.1f}" if row["stored_bytes"] else "",
        ]
        for row in case["on_disk"]
    ]
    header = ["Command", "Seconds (CPU)", "Seconds a GB", "Peak MiB", "Stored MB"]
    return table(f"{describe(case)}, on disk:", header, rows)


def step_table(case: Row, mbit: float) -> str:
    rows, notes = [], ""
    for row in case["in_memory"]:
        method, send, receive = row["method"], row["send"], row["receive"]
        if "highest_index" in row:
            notes += f"\nThe highest index in a patch is {row['highest_index']:,}.\n"
        if "sample" in row:
            up, down = (8e-6 * cost["bytes"] / cost["seconds"] for cost in (send, receive))
            notes += f"\nThe link carried plain bytes at {up:.0f} Mbit/s up and {down:.0f} Mbit/s down.\n"
            if (factor := case["size"] / send["bytes"]) > 1:
                method += f", extrapolated from {send['bytes'] / 1e6:,.0f} MB"
                send, receive = (
                    cost | {key: cost[key] * factor for key in ("seconds", "cpu_seconds", "bytes")}
                    for cost in (send, receive)
                )
        total = f"{send['seconds'] + receive['seconds']:.2f}"
        peaks = f"{mebibytes(send)} and {mebibytes(receive)}"
        rows.append([method, f"{send['bytes'] / 1e6:,.1f}", times(send), times(receive), total, peaks])
    header = ["Method", "MB", "Send, s (CPU)", "Receive, s (CPU)", "Total, s", "Peak MiB"]
    link = f" at {mbit:g} Mbit/s" if case["case"] == "link" else ""
    return table(f"{describe(case)}, one step from memory to memory{link}:", header, rows) + notes


def tables(case: Row, mbit: float) -> list[str]:
    on_disk = [command_table(case)] if "on_disk" in case else []
    return [*on_disk, step_table(case, mbit)] if "in_memory" in case else on_disk
