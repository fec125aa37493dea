"""Measures sparq beside the best alternative, on one thread, and prints Markdown tables. It takes under a minute."""

import argparse
import re
from pathlib import Path

from catalog import select
from encoders import reranking, search
from generation import generation

TABLES = {"search": search, "reranking": reranking, "generation": generation}


def replace_table(page: Path, table: str) -> None:
    """Replaces the page's table that has the same header."""
    pattern = re.escape(table.partition("\n")[0]) + r"(\n\|.*)+"
    text, count = re.subn(pattern, lambda _: table, page.read_text(encoding="utf-8"))
    if count != 1:
        raise SystemExit(f"{page} has {count} tables with that header, and needs one")
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of make.py's files")
    parser.add_argument("names", nargs="*", help=f"shell patterns of: {', '.join(TABLES)} (default: all)")
    parser.add_argument("--seconds", type=float, default=2, help="the least time spent on each column of times")
    parser.add_argument("--page", type=Path, help="a Markdown file whose tables to replace")
    options = parser.parse_intermixed_args()
    for name in select(parser, TABLES, options.names):
        table = "\n".join(TABLES[name](options.folder, options.seconds))
        print(table, end="\n\n", flush=True)
        if options.page:
            replace_table(options.page, table)


if __name__ == "__main__":
    main()
