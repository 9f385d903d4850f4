"""A canvas for reports, most of whose time goes on rendering."""

from folscope.report import drawing


class SparingCanvas(drawing.Canvas):
    """Every figure is still built. Those of `smoke` are rendered, and the first of `laptop`."""

    def savefig(self, path, **options):
        folder = path.parents[1].name
        is_first = not any(path.parent.glob("*.pdf"))
        if folder == "smoke" or (folder == "laptop" and is_first):
            super().savefig(path, **options)
        else:
            path.touch()
