"""One function a figure: a result in, a matplotlib Figure out. `style.save_figure` writes it as SVG and PNG."""
