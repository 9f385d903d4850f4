"""A canvas for reports, most of whose time goes on rendering."""

from folscope.report import drawing


class SparingCanvas(drawing.Canvas):
    """Every figure is still built. Those of `smoke` are rendered, the first of `laptop`, and any that a page embeds."""

    def savefig(self, path, **options):
        folder = path.parents[1].name
        is_first = not any(path.parent.glob("*.pdf"))
        is_in_page = options["format"] == "svg" and self.get_layout_engine() is not None  # as a sketch is
        if folder == "smoke" or (folder == "laptop" and is_first) or is_in_page:
            super().savefig(path, **options)
        else:
            path.touch()
