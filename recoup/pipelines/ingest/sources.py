"""The sheets that a user points at, each with its layout."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

from recoup.pipelines.ingest.files import FORMATS, frame_sheet, sheets_in
from recoup.pipelines.ingest.mapping import layouts_for, may_hold_attempts, unknown_layout
from recoup.pipelines.ingest.options import ReadOptions, Source
from recoup.pipelines.ingest.sheet import Sheet
from recoup.pipelines.ingest.text import format_of
from recoup.providers.mapping.layout import Layout

if TYPE_CHECKING:
    import pandas as pd

# A warehouse's copy of a provider has dozens of tables with an id, a time and an amount.
_SYNCED = {"fivetransynced", "airbyteextractedat", "airbyteemittedat", "sdcbatchedat"}


def laid_out(source: Source, options: ReadOptions, notes: list[str]) -> list[tuple[Sheet, Layout]]:
    """A folder or a workbook may hold other things too. What is passed over goes in `notes`."""
    layouts = layouts_for(options.mapping)
    known = {name for layout in layouts for name in layout.keys | layout.telling_keys}
    taken: list[tuple[Sheet, Layout]] = []
    for sheets, is_named in _groups(source, options, known, notes):
        fitting = [next((one for one in layouts if one.fits(s.keys)), None) for s in sheets]
        for sheet, layout in zip(sheets, fitting, strict=True):
            if layout and layout.holds != "other":
                taken.append((sheet, layout))
            elif layout:
                notes.append(f"Skipped {sheet.name}: it holds {layout.title}")
            elif may_hold_attempts(sheet, layouts) and _SYNCED.isdisjoint(sheet.keys):
                raise unknown_layout(sheet, layouts)
            else:
                notes.append(f"Skipped {sheet.name}: its columns are not those of attempts")
        if is_named and sheets and not any(fitting):
            raise unknown_layout(max(sheets, key=lambda sheet: len(sheet.keys)), layouts)
    # A mapping that fits nothing has a mistake, even if a built-in layout would do.
    if options.mapping and taken and not any(layout is layouts[0] for _, layout in taken):
        raise unknown_layout(max((s for s, _ in taken), key=lambda s: len(s.keys)), layouts)
    return taken


def _groups(
    source: Source, options: ReadOptions, known: set[str], notes: list[str]
) -> Iterator[tuple[Sequence[Sheet], bool]]:
    """The sheets of each file, and whether the user named that file."""
    if hasattr(source, "columns"):
        yield [frame_sheet(cast("pd.DataFrame", source))], True
        return
    given = {Path(path).resolve() for path in (options.events, options.mapping) if path}
    for named in [Path(source)] if isinstance(source, str | PathLike) else map(Path, source):
        if not named.is_dir():
            yield sheets_in(named, known, options.encoding), True
            continue
        for path in sorted(named.rglob("*")):
            is_hidden = any(part.startswith((".", "~$")) for part in path.relative_to(named).parts)
            if is_hidden or path.is_dir() or path.resolve() in given:
                continue
            if format_of(path) in FORMATS:
                yield sheets_in(path, known, options.encoding), False
            else:
                notes.append(f"Skipped {path}: Recoup reads {', '.join(FORMATS)}")
