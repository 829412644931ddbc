"""Write figures to disk."""

import io
import re
import warnings
from pathlib import Path

from matplotlib.figure import Figure

from lapfed.utils.storage import write_whole

DPI = 160


def save_figure(figure: Figure, folder: str | Path, name: str) -> list[Path]:
    """Write NAME.pdf and NAME.png into a folder, and return their paths."""
    stem = re.sub(r"[^\w-]+", "-", name).strip("-") or "figure"
    files = {Path(folder, f"{stem}.{suffix}"): data for suffix, data in render(figure).items()}
    for path, data in files.items():
        write_whole(path, data)
    return list(files)


def render(figure: Figure) -> dict[str, bytes]:
    pdf, png = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes; the tables still spell it out.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        if engine := figure.get_layout_engine():  # run once here, rather than twice for each file
            engine.execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
        figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 2})
        figure.set_layout_engine(engine)
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}
