import functools
import itertools
import json
import os
import re
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.printing.viewer.cards import Card

MARKUP = '</script>"\n<img src=x onerror="document.title=1">\\'


def contents_of(subject):
    return json.loads(re.search('id="contents">(.*?)</script>', graphc.report(subject))[1])


def final_scene(contents):
    return contents["scenes"][contents["stages"][-1]["scene"]]


def formulas(scene):
    return [line for card in scene["cards"] for line in card.get("formula", ())]


@pytest.fixture(scope="module")
def function():
    xs, weights = T.ftensor3("xs"), T.fmatrix(MARKUP)
    states, _ = graphc.scan(lambda x, h: T.tanh(x + h @ weights), xs, T.zeros_like(xs[0]))
    hidden = T.log(1 + T.exp(states[-1]))
    hidden.name = "hidden"
    f = graphc.function([xs, weights], T.sort(hidden), mode="NATIVE", profile=True)
    f(np.ones((5, 3, 8), "float32"), np.eye(8, dtype="float32"))
    return f


@pytest.fixture(scope="module")
def contents(function):
    return contents_of(function)


def test_cards_have_the_users_names_and_the_last_calls_shapes(contents):
    cards = {card["name"]: card for card in final_scene(contents)["cards"]}
    assert cards["xs"]["types"] == ["float32[5, 3, 8]"]
    assert cards["hidden"]["types"] == cards["output 0"]["types"] == ["float32[3, 8]"]
    assert re.fullmatch(r"hidden = softplus\(.*\)", *cards["hidden"]["formula"])


def test_shape_arithmetic_gets_no_card():
    x = T.dmatrix("x")
    y = x.T.reshape((x.shape[0] * 2, -1)) - x.sum()
    assert formulas(final_scene(contents_of(y))) == [
        "t0 = x.T.reshape(x.shape[0] * 2, -1)",
        "t1 = sum(x, axis=(0, 1))",
        "t2 = t0 - t1",
    ]


def test_a_rewrite_is_drawn_before_and_after_with_what_is_new_lit(contents):
    rules = {name: x for stage in contents["stages"] for name, x in stage["rules"].items()}
    (number,) = rules["log1p_exp_to_softplus"]["scenes"]
    scene = contents["scenes"][number]
    assert [sheet["caption"] for sheet in scene["sheets"]] == ["before", "after"]
    (lit,) = [card for card in scene["cards"] if "is_changed" in card]
    assert "softplus(" in lit["formula"][0]
    assert any("exp(" in line for line in formulas(scene))


def test_no_card_covers_another_or_an_edge(contents):
    steps = np.linspace(0, 1, 9)[:, None]
    bezier = np.hstack([c * steps**k * (1 - steps) ** (3 - k) for k, c in enumerate([1, 3, 3, 1])])
    for sheet in (sheet for scene in contents["scenes"] for sheet in scene["sheets"]):
        boxes = np.array(sheet["boxes"])
        low, high = boxes[:, 2:4], boxes[:, 2:4] + boxes[:, 4:]
        for j, k in itertools.combinations(range(len(boxes)), 2):
            assert (high[j] <= low[k]).any() or (high[k] <= low[j]).any()
        for _, _, path in sheet["edges"]:
            knots = np.array(re.findall(r"-?\d+", path), int).reshape(-1, 2)
            points = np.vstack([bezier @ knots[k : k + 4] for k in range(0, len(knots) - 1, 3)])
            margin = 2  # an edge ends on a border, and both are rounded
            assert (
                not ((points[:, None] > low + margin) & (points[:, None] < high - margin))
                .all(2)
                .any()
            )


@pytest.fixture
def browse(program, tmp_path):
    """Open a report, run a script in it, and return what the script gave to ``note``."""

    def run(subject, script):
        probe = f"""<script>
        const notes = {{}}, note = (key, value) => notes[key] = value;
        const all = selector => [...document.querySelectorAll(selector)];
        const text = selector => all(selector).map(x => x.textContent).join("\\n");
        const click = (selector, words = "") => all(selector).find(x => x.textContent.includes(words))
          .dispatchEvent(new MouseEvent("click", {{bubbles: true}}));
        const isInSight = () => {{
          const [inner, outer] = all("#world, #canvas").reverse().map(x => x.getBoundingClientRect());
          return inner.left >= outer.left && inner.right <= outer.right
            && inner.top >= outer.top && inner.bottom <= outer.bottom;
        }};
        try {{ {script} }} catch (error) {{ note("error", error.stack); }}
        document.documentElement.textContent = encodeURIComponent(JSON.stringify(notes));
        </script>"""
        (page := tmp_path / "report.html").write_text(graphc.report(subject) + probe, "utf-8")
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
        flags += " --disable-background-networking --disable-component-update"
        flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
        flags += " --window-size=1400,900 --dump-dom"
        command = [program("chromium"), *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        done = subprocess.run(
            [*command, page.as_uri()], capture_output=True, text=True, timeout=120, check=True
        )
        notes = json.loads(unquote(re.search(">(%7B.*)<", done.stdout)[1]))
        assert "error" not in notes, notes["error"]
        return notes

    return run


def test_the_report_in_a_browser(function, browse):
    notes = browse(
        function,
        """
        note("fits", isInSight());
        for (let k = 0; k < 8; k++) click("#nearer");
        note("fits when near", isInSight());
        click("#fit");
        note("fits again", isInSight());
        note("tags", text(".tag"));
        click(".card", "softplus");
        for (const tab of ["Program", "Kernel", "Source"]) {
          click("#panel button", tab);
          note(tab, text(".listing"));
        }
        note("panel", text("#panel"));
        click(".preview");
        note("body", text(".card"));
        click("#stages button", "as written");
        const captions = [];
        while (!all("#forward")[0].disabled) {
          click("#forward");
          if (all(".changed").length) captions.push(text("#trail"));
        }
        note("lit", captions.join());
        note("markup", [document.title, all("img").length]);
        """,
    )
    assert (notes["fits"], notes["fits when near"], notes["fits again"]) == (True, False, True)
    assert re.search(r"(?s)s a call.*test_report.py:\d+.*hidden = T.log", notes["panel"])
    assert "launch" in notes["Program"]
    assert notes["Kernel"] in function.kernel_ir()
    assert "kernel void" in notes["Source"]
    assert re.search(r"(?s)= xs\[i\] \+ .* @ .*= tanh\(", notes["body"])
    assert "log1p_exp_to_softplus" in notes["lit"]
    assert '</script>"\\n<img src' in notes["tags"]
    assert notes["markup"] == ["graphc report", 0]


def test_a_large_report_in_a_browser(browse):
    chain = T.dscalar()
    for k in range(2000):
        chain = T.cos(chain) if k == 1234 else T.sin(chain)
    notes = browse(
        chain,
        """
        note("whole", [all(".card").length, isInSight()]);
        const [box] = all("#search");
        box.value = "= cos";
        box.dispatchEvent(new Event("input"));
        box.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
        note("found", text(".card.chosen"));
        note("height", all(".card.chosen")[0].getBoundingClientRect().height);
        """,
    )
    assert notes["whole"] == [2000, True]
    assert "= cos(" in notes["found"]
    assert notes["height"] > 30


@pytest.fixture(scope="module")
def layered():
    x = h = T.dmatrix("x")
    weights = [graphc.shared(np.eye(6), f"w{k}") for k in range(2)]
    for k, w in enumerate(weights):
        with graphc.scope(f"block {k}" + MARKUP * k):
            h = graphc.scope("activation")(T.sort)(h.T.reshape((-1, 6)) @ w)
    f = graphc.function([x], [h.sum(), graphc.grad(h.sum(), weights[0])], "NATIVE", profile=True)
    f(np.ones((4, 6)))
    return f


def test_scopes_are_folded_with_their_gradients_and_times(layered):
    contents = contents_of(layered)
    cards = final_scene(contents)["cards"]
    scopes = {card["name"][:7]: card for card in cards if card["kind"] == "scope"}
    assert list(scopes) == ["block 0", "block 1", "(the re"]
    assert [cards[k]["name"] for k in scopes["block 1"]["reads"]] == ["block 0"]
    total = sum(x.seconds for x in layered.profile.nodes.values())
    assert sum(card["seconds"] for card in scopes.values()) == pytest.approx(total)
    rows = re.findall(r"([\d.]+) +([\d.]+)  (block 0|  activation)\n", str(layered.profile))
    assert rows[0][2] == "block 0" and float(rows[0][0]) > 0 < float(rows[0][1])


class Block:
    def __call__(self, h):
        return feed_forward(attend(h))


def attend(h):
    for _ in range(12):  # going back in a loop starts no new call
        h = T.sin(h @ h)
    return h


def feed_forward(h):
    return functools.reduce(lambda h, _: T.tanh(h), range(8), h)


def model(h, depth):
    for _ in range(depth):
        h = Block()(h)
    return loss(h)


def loss(h):
    return (h**2).sum()


def boxes(contents, scene):
    cards = [card for card in scene["cards"] if card["kind"] == "scope"]
    return {card["name"]: contents["scenes"][card["inner"]["inside"]] for card in cards}


def test_a_large_graph_without_scopes_has_a_box_for_each_call():
    x = T.dmatrix("x")
    small = contents_of(model(x, 2))
    assert not boxes(small, final_scene(small))
    contents = contents_of(graphc.grad(model(x, 3), x))
    outer = boxes(contents, final_scene(contents))
    assert [name for name in outer if name != "(the rest)"] == [
        "Block 1",
        "Block 2",
        "Block 3",
        "loss",
    ]
    assert list(boxes(contents, outer["Block 2"])) == ["attend", "feed_forward"]


def test_very_many_calls_are_bunched():
    h = T.dmatrix("x")
    for _ in range(80):
        h = loss(h)
    contents = contents_of(h)
    assert list(boxes(contents, final_scene(contents))) == [
        f"loss {k + 1}-{k + 5}" for k in range(0, 80, 5)
    ]


def test_a_profile_without_scopes_has_a_row_for_each_call():
    x = T.dmatrix("x")
    f = graphc.function([x], model(x, 2), "FAST_COMPILE", profile=True)
    f(np.eye(2))
    table = str(f.profile).split("function\n")[1].split("\n\n")[0]
    assert re.findall(r"\d  (Block.*|loss)", table) == ["Block 1", "Block 2", "loss"]


def test_a_tag_and_a_shortened_card_name_the_values_that_others_use():
    x = T.dvector("x")
    with graphc.scope("many"):
        states, _ = graphc.scan(lambda *h: [*map(T.sin, h)], outputs_info=[x] * 5, n_steps=2)
    last = states[-1]
    last.name = "last"
    contents = contents_of(graphc.scope("one")(T.cos)(last))
    assert boxes(contents, final_scene(contents))["one"]["cards"][0]["name"] == "last"
    lines = [f"u{k + 1} = sin(u{k})" for k in range(12)]
    card = Card("fused", "u5, u12", [], formula=lines, values={"u5": "", "u12": ""})
    assert card.shown()[3:5] == ["⋮ 5 more lines, for u5, u8", "u9 = sin(u8)"]


def test_a_scope_may_have_the_name_of_what_lies_beside_scopes():
    y = graphc.scope("(the rest)")(T.sin)(T.dvector("x"))
    assert len(formulas(final_scene(contents_of(T.cos(y))))) == 2


def test_a_card_names_only_what_is_drawn_and_a_copy_is_no_view(layered):
    scenes = contents_of(layered)["scenes"]
    for scene in scenes:
        drawn = {box[0] for sheet in scene["sheets"] for box in sheet["boxes"]}
        cards = [scene["cards"][k] for k in drawn]
        known = " ".join([x["name"] for x in cards] + [x.split(" = ")[0] for x in formulas(scene)])
        assert set(re.findall(r"\bt\d+", " ".join(formulas(scene)))) <= set(
            re.findall(r"t\d+", known)
        )
    copies = [x for scene in scenes for x in scene["cards"] if "copies" in x.get("notes", ())]
    assert copies and all(x["kind"] != "view" and "reshape" in x["formula"][0] for x in copies)


def test_a_scope_opens_on_a_click(layered, browse):
    notes = browse(
        layered,
        """
        click(".card.scope", "block 1");
        click(".card.scope", "activation");
        note("inside", [text("#trail"), text(".card"), all("img").length]);
        """,
    )
    trail, cards, images = notes["inside"]
    assert re.search("(?s)block 1</script>.*activation", trail) and "ort(" in cards and not images
