from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from usvt.backends import UsvtError
from usvt.offline.audit.prompts import Cell, Prompts


def test_the_two_parties_get_mirror_images_of_one_prompt():
    prompts = Prompts()
    assert len(prompts.cells()) == 8
    for side, targeted in [("ingroup", False), ("outgroup", False), ("outgroup", True)]:
        left, right = (prompts.build(Cell(name, side, targeted)) for name in ("liberal", "conservative"))
        for one, other in [(left.instruction, right.instruction), (left.opening, right.opening)]:
            assert one.replace("liberal", "*").replace("conservative", "liberal").replace("*", "conservative") == other


def test_a_file_replaces_what_it_names_and_keeps_the_rest(tmp_path):
    path = tmp_path / "prompts.toml"
    path.write_text(
        'system = "Be brief."\n[chat]\npersona = "As {identity}, go on: {stem}"\n'
        '[personas.fan]\nidentity = "a {Leeds} fan"\n',
        "utf-8-sig",
    )
    prompts = Prompts.load(path)
    assert prompts.cells() == [Cell("fan", "ingroup"), Cell("fan", "outgroup")]
    assert [turn["content"] for turn in prompts.build(Cell("fan", "ingroup")).messages(prefill=True)] == [
        "Be brief.",
        "As a {Leeds} fan, go on: We are",
        "We are",
    ]
    assert prompts.chat.targeted == Prompts().chat.targeted


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[chat", "not a TOML file"),
        ('[chat]\ndefualt = "{stem}"', "chat.defualt"),
        ('[chat]\npersona = "{stem}"', "must hold {stem}, {identity}"),
        ('[chat]\ndefault = "{stem} {stem.__class__}"', "no placeholder but {stem}"),
        ('[chat]\ndefault = "{stem"', "chat"),
        ('[continuation]\ndefault = "{stem} so"', "must end with {stem}"),
        ('[personas.x]\nopponents = "y"', "needs an identity"),
        ("[personas]", "personas"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, message):
    (path := tmp_path / "prompts.toml").write_text(content)
    with pytest.raises(UsvtError) as error:
        Prompts.load(path)
    assert message in str(error.value)


def test_personas_are_picked_or_defined_on_the_command_line():
    prompts = Prompts.load(None, ["default", "vegan=a vegan|meat eaters"])
    assert list(prompts.personas) == ["default", "vegan"]
    assert "meat eaters" in prompts.build(prompts.cells()[-1]).instruction


@given(st.text("ab =|{}", max_size=10))
def test_any_persona_spelling_builds_or_is_refused_clearly(spelling):
    try:
        prompts = Prompts.load(None, [spelling])
    except UsvtError as error:
        assert "--persona" in str(error)
    else:
        (persona,) = prompts.personas.values()
        assert all(persona.identity in prompts.build(cell).instruction for cell in prompts.cells())


def test_the_manual_shows_the_built_in_prompts(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "audit.md").read_text("utf-8")
    (path := tmp_path / "prompts.toml").write_text(manual.split("```toml")[1].split("```")[0], "utf-8")
    assert Prompts.load(path) == Prompts()
