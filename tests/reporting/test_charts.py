from xml.etree import ElementTree

import pytest

from crf_al.reporting.charts import render_figure, render_line_chart


def render_svg_tree(series, title="F1"):
    return ElementTree.fromstring(render_figure([render_line_chart(title, series, "Round", "Score")]))


def read_polyline_points(svg_tree):
    coordinates = svg_tree.find(".//{*}polyline").get("points").split()
    return [tuple(map(float, point.split(","))) for point in coordinates]


def test_line_chart_escapes_title_and_series_names():
    markup = '<script a="b">&amp;</script>'
    svg_tree = render_svg_tree({markup: [(0, 1)]}, title=markup)
    assert list(svg_tree.itertext()).count(markup) == 2


def test_line_chart_aligns_points_with_tick_labels():
    svg_tree = render_svg_tree({"line": [(1, 40), (2, 100), (4, 70)]})
    text_elements = {element.text: element for element in svg_tree.findall(".//{*}text")}
    expected_points = [
        (float(text_elements[x_tick].get("x")), float(text_elements[y_tick].get("y")))
        for x_tick, y_tick in [("1", "40"), ("2", "100"), ("4", "70")]
    ]
    assert read_polyline_points(svg_tree) == expected_points
    assert float(text_elements["100"].get("y")) < float(text_elements["40"].get("y"))


@pytest.mark.parametrize("points", [[(3, 5)], [(0, 0), (1, 0)], [(0, 0.001), (10**6, 0.002)]])
def test_line_chart_keeps_points_inside_view_box(points):
    svg_tree = render_svg_tree({"line": points})
    _, _, width, height = map(float, svg_tree.get("viewBox").split())
    pixel_points = read_polyline_points(svg_tree)
    assert len(pixel_points) == len(points)
    assert all(0 < x < width and 0 < y < height for x, y in pixel_points)


def test_line_chart_of_counts_has_integer_ticks():
    def read_y_ticks(points):
        texts = render_svg_tree({"Terms": points}).iterfind(".//{*}text[@text-anchor='end']")
        return [text.text for text in texts]

    assert read_y_ticks([(0, 1_000_000), (1, 1_000_001)]) == ["1000000", "1000001"]
    assert "0.2" in read_y_ticks([(0, 0.0), (1, 1.0)])
