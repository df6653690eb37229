"""The graph view, in Chromium."""

import json

import pytest
from test_pages import NAMES, write_chain


def write_blocks(path, blocks, faulty=None):
    """Residual blocks, named as PyTorch's exporter names them. A faulty one takes Log of -1."""
    nodes, x = [], "x"
    for i in range(blocks):
        at = f"/stage{i // 10}/block.{i}"
        steps = [
            ("fc/MatMul", [x, "w"]),
            ("act/Relu", [f"{at}/fc/MatMul"]),
            ("Mul", [f"{at}/act/Relu", "zero"]),
            ("Sub", [f"{at}/Mul", "one"]),
            ("Log" if i == faulty else "Neg", [f"{at}/Sub"]),
        ]
        steps.append(("Max", [f"{at}/{steps[-1][0]}", x]))
        for name, inputs in steps:
            x = f"{at}/{name}"
            nodes.append({"name": x, "op": name.split("/")[-1], "inputs": inputs, "outputs": [x]})
    values = {"w": ([2, 2], [1, 2, 3, 4]), "zero": ([], [0]), "one": ([], [1])}
    graph = {
        "format": "opscope",
        "version": 1,
        "inputs": [{"name": "x", "dtype": "float32", "shape": [1, 2]}],
        "constants": {
            k: {"dtype": "float32", "shape": s, "data": d} for k, (s, d) in values.items()
        },
        "nodes": nodes,
        "outputs": [x],
    }
    path.write_text(json.dumps(graph))
    return path


def drawn(page):
    return page.eval_on_selector_all("[data-node]", "all => all.map(each => each.dataset.node)")


def chosen_is_in_view(page):
    box, frame = (page.locator(each).bounding_box() for each in ("#graph .chosen", ".frame"))
    return frame["y"] <= box["y"] <= frame["y"] + frame["height"] - box["height"]


def test_it_opens_at_the_finding_and_folds_searches_and_explains(opscope, page, tmp_path):
    opscope("check", write_blocks(tmp_path / "g.json", 30, faulty=17), "-o", "c.html", code=1)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "c.html").as_uri())
    assert requests == [page.url]
    assert len(drawn(page)) == 6
    assert page.inner_text("#details b") == "/stage1/block.17/Log"
    assert "2 NaNs, created" in page.inner_text("#details")
    assert chosen_is_in_view(page)

    page.locator('[data-module="block.17"] text').click()
    assert drawn(page) == []
    page.locator('[data-module="block.18"]').click()
    page.locator('[data-node="/stage1/block.18/Max"]').click()
    assert "/stage1/block.18/Neg, /stage1/block.17/Max" in page.inner_text("#details")

    page.fill("#search", "BLOCK.29/")
    page.press("#search", "Enter")
    assert page.inner_text("#details b") == "/stage2/block.29/act/Relu"
    assert "2 of 6" in page.inner_text(".controls")
    assert chosen_is_in_view(page)
    page.get_by_role("button", name="Open all").click()
    assert len(drawn(page)) == 1 + 30 * 6


def test_a_profile_outlines_fused_steps_and_a_diff_marks_its_fault(opscope, page, tmp_path):
    good = write_blocks(tmp_path / "good.json", 3)
    opscope("profile", good, "--runs", 3, "-o", "p.json")
    opscope("report", "p.json", "--model", good, "-o", "p.html")
    page.goto((tmp_path / "p.html").as_uri())
    steps = json.loads((tmp_path / "p.json").read_text())["steps"]
    assert page.locator("#graph .fused").count() == 3
    assert page.inner_text("#details b") == max(steps, key=lambda step: step["median_us"])["name"]

    (tmp_path / "bad.json").write_text(good.read_text().replace('"op": "Sub"', '"op": "Add"', 1))
    opscope("diff", "bad.json", "--against", good, "-o", "d.html", code=1)
    page.goto((tmp_path / "d.html").as_uri())
    assert "--bad" in page.locator('[data-node="/stage0/block.0/Sub"] rect').get_attribute("style")
    assert "differs" in page.inner_text("#details")


def test_names_stay_text_in_the_graph(opscope, page, tmp_path):
    names = [*NAMES, "/<b>m</b>/<img src=x>", "/<b>m</b>/__proto__"]
    opscope("inspect", write_chain(tmp_path / "g.json", names), "-o", "g.html")
    page.goto((tmp_path / "g.html").as_uri())
    assert drawn(page) == ["x", *names]
    assert "<b>m</b>" in page.text_content("#graph")
    for index, name in enumerate(names):
        page.locator("[data-node]").nth(1 + index).click()
        assert page.text_content("#details b") == name


def test_five_thousand_nodes_without_modules_are_all_drawn(opscope, page, tmp_path):
    names = [f"n{i}" for i in range(5000)]
    opscope("inspect", write_chain(tmp_path / "g.json", names), "-o", "g.html")
    page.goto((tmp_path / "g.html").as_uri())
    page.fill("#search", "n4999")
    assert drawn(page) == ["x", *names]
    assert chosen_is_in_view(page)


@pytest.mark.parametrize("width", [1000, 1400])
def test_a_profiles_table_shows_its_last_column(opscope, page, tmp_path, width):
    names = [f"/model/encoder/layer.{i}/attention/output/LayerNorm/" + "x" * 40 for i in range(3)]
    opscope("profile", write_chain(tmp_path / "g.json", names), "--runs", 3, "-o", "p.html")
    page.set_viewport_size({"width": width, "height": 900})
    page.goto((tmp_path / "p.html").as_uri())
    assert page.eval_on_selector(".scroll", "it => it.scrollWidth <= it.clientWidth")
