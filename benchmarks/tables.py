def print_table(title, rows):
    """Print rows with the same keys as a Markdown table, which the docs take as it is."""
    rows = list(rows)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    print(
        f"\n{title}\n",
        *(f"| {' | '.join(map(str, line))} |" for line in lines),
        sep="\n",
        flush=True,
    )
