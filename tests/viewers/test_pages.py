"""The HTML reports, in Chromium."""

import json

from conftest import ROOT

EXAMPLE = ROOT / "examples/small_cnn.json"
NAMES = ['a"b', "c\\d", "g\nh", "</script><script>alert(1)</script>", "<!--", "模型", "Infinity"]


def first_column(page):
    return page.locator("tbody tr:not(.detail) td:first-child").all_text_contents()


def write_chain(path, names, op="Neg"):
    nodes = [
        {"name": name, "op": op, "inputs": [before], "outputs": [name]}
        for before, name in zip(["x", *names], names, strict=False)
    ]
    inputs = [{"name": "x", "dtype": "float32", "shape": [64]}]
    graph = {"format": "opscope", "version": 1, "inputs": inputs, "nodes": nodes}
    path.write_text(json.dumps(graph | {"outputs": names[-1:]}))
    return path


def test_a_profile_has_charts_and_a_table_that_sorts_and_filters(opscope, page, tmp_path):
    opscope("profile", EXAMPLE, "--runs", 6, "-o", "p.json")
    opscope("report", "p.json", "-o", "p.html")
    steps = json.loads((tmp_path / "p.json").read_text())["steps"]
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "p.html").as_uri())
    assert requests == [page.url]

    assert page.locator("#timeline rect").count() == 1 + len(steps)
    assert page.locator("#memory rect").count() == len(steps)
    assert page.locator("#roofline circle").count() == sum(step["flops"] > 0 for step in steps)
    assert "NaN" not in page.inner_html("body > div.pair") + page.inner_text("body")
    assert first_column(page) == [s["name"] for s in sorted(steps, key=lambda s: -s["median_us"])]
    page.get_by_role("button", name="step").click()
    assert first_column(page) == sorted(step["name"] for step in steps)
    page.fill("#filter", "STEM")
    assert "stem" in first_column(page)
    assert all("stem" in name for name in first_column(page))
    page.locator("tbody tr").first.click()
    assert " of 6; first run" in page.inner_text(".detail")


def test_names_stay_text_and_a_missing_statistic_breaks_nothing(opscope, page, tmp_path):
    opscope("profile", write_chain(tmp_path / "g.json", NAMES), "--runs", 6, "-o", "p.json")
    profile = json.loads((tmp_path / "p.json").read_text())
    profile["steps"][0] |= {"median_us": None, "ci95_us": [None, None]}
    (tmp_path / "p.json").write_text(json.dumps(profile))
    for options in ([], ["--group-by", "op"]):
        opscope("report", "p.json", "-o", "p.html", *options)
        page.goto((tmp_path / "p.html").as_uri())
        assert sorted(first_column(page)) == (["Neg"] if options else sorted(NAMES))


def test_diff_and_check_plot_their_findings_along_the_graph(opscope, page, tmp_path):
    graph = write_chain(tmp_path / "g.json", NAMES, "Exp")
    opscope("check", graph, "-o", "c.html", code=1)
    page.goto((tmp_path / "c.html").as_uri())
    assert first_column(page) == NAMES
    assert (
        page.locator(".card b").first.text_content()
        == json.loads(opscope("check", graph, "--format", "json", code=1))["first_inf"]["node"]
    )
    assert page.locator("#ranges rect").count() > 0

    opscope(
        "diff",
        write_chain(tmp_path / "h.json", NAMES, "Abs"),
        "--against",
        graph,
        "-o",
        "d.html",
        code=1,
    )
    page.goto((tmp_path / "d.html").as_uri())
    assert page.locator(".card b").first.text_content() == NAMES[0]
    assert page.locator("#errors circle").count() > len(NAMES)
    assert "NaN" not in page.inner_html("#errors")
    assert "over tolerance" in page.locator("#outputs p").first.text_content()


def test_a_generation_has_its_phases_and_a_plot_of_its_tokens(opscope, page, tmp_path):
    """A decoder whose logits are the sums of its tokens' embeddings."""
    embedding = {"dtype": "float32", "shape": [3, 3], "data": [0, 1, 0, 0, 0, 2, 3, 0, 0]}
    nodes = [
        ("Gather", ["table", "input_ids"], "new", {}),
        ("Concat", ["past_0", "new"], "present_0", {"axis": 1}),
        ("ReduceMean", ["present_0"], "logits", {"axes": [1]}),
    ]
    graph = {
        "format": "opscope",
        "version": 1,
        "inputs": [
            {"name": "input_ids", "dtype": "int64", "shape": [1, "tokens"]},
            {"name": "past_0", "dtype": "float32", "shape": [1, "past", 3]},
        ],
        "constants": {"table": embedding},
        "nodes": [
            {"name": name, "op": op, "inputs": inputs, "outputs": [name], "attrs": attrs}
            for op, inputs, name, attrs in nodes
        ],
        "outputs": ["logits", "present_0"],
    }
    (tmp_path / "g.json").write_text(json.dumps(graph))
    opscope(
        "profile", "g.json", "--shape", "input_ids=1x4", "--decode", 8, "--runs", 2, "-o", "p.html"
    )
    page.goto((tmp_path / "p.html").as_uri())
    assert page.inner_text("h1").endswith(": decode")
    assert page.locator("#tokens circle").count() == 2 * 7
    assert "NaN" not in page.inner_html("#tokens") + page.inner_text("body")
    page.get_by_role("link", name="prefill").click()
    page.get_by_role("heading", name="Profile of g.json: prefill").wait_for()
    assert page.locator("#tokens").count() == 0
    assert sorted(first_column(page)) == ["logits", "new", "present_0"]


def test_another_runtimes_profile_has_no_gaps_where_it_has_no_figures(opscope, page, tmp_path):
    layers = [{"name": name, "averageMs": 0.5} for name in ("a + b", "<b>c</b>")]
    (tmp_path / "t.json").write_text(json.dumps([{"count": 9}, *layers]))
    graph = write_chain(tmp_path / "g.json", ["a", "b"])
    opscope("report", "t.json", "--model", graph, "-o", "p.html")
    page.goto((tmp_path / "p.html").as_uri())
    assert sorted(first_column(page)) == ["<b>c</b>", "a"]
    page.locator("tbody tr").first.click()
    text = page.inner_text("body")
    assert "TensorRT" in text
    assert [word for word in ("NaN", "undefined", "null", "false") if word in text] == []


def test_mix_plots_accuracy_against_latency(opscope, page, tmp_path):
    name = NAMES[3]
    big = {"dtype": "float32", "shape": [2, 2], "data": [1e5, 2e5, 3e5, 4e5]}
    small = big | {"data": [0.1, 0.2, 0.3, 0.4]}
    nodes = [
        {"op": "Constant", "outputs": ["big"], "attrs": {"value": {"tensor": big}}},
        {"op": "Constant", "outputs": ["small"], "attrs": {"value": {"tensor": small}}},
        {"name": "first", "op": "MatMul", "inputs": ["x", "small"], "outputs": ["a"]},
        {"name": name, "op": "MatMul", "inputs": ["a", "big"], "outputs": ["y"]},
    ]
    inputs = [{"name": "x", "dtype": "float32", "shape": [8, 2]}]
    graph = {"format": "opscope", "version": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]}
    (tmp_path / "g.json").write_text(json.dumps(graph))
    opscope("run", "g.json", "--save-inputs", "x.npz")
    opscope("mix", "g.json", "--to", "fp16", "--data", "x.npz", "--report", "m.html")
    page.goto((tmp_path / "m.html").as_uri())
    assert page.locator("#curve circle").count() == 2
    assert first_column(page) == [name]
    assert "NaN" not in page.inner_html("#curve") + page.inner_text("body")
