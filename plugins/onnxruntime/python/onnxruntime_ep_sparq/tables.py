"""Tables for a terminal."""


def table(header: list[str], rows: list[list[str]], alignment: str) -> str:
    """`alignment` has a "<" or a ">" for each column. Columns without content are left out."""
    columns = [index for index in range(len(header)) if any(row[index] for row in rows)]
    widths = {index: max(len(row[index]) for row in (header, *rows)) for index in columns}
    lines = ("  ".join(f"{row[i]:{alignment[i]}{widths[i]}}" for i in columns).rstrip() for row in (header, *rows))
    return "\n".join(lines)
