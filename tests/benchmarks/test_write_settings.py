import pytest

from algos import METHODS
from benchmarks.write_settings import MARKED, PAGES, rewritten
from orchestrator.runs.catalogue import settings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_code(page):
    text = page.read_text(encoding="utf-8")
    emptied = MARKED.sub(r"<!-- \1\2 -->\n<!-- end -->", text)
    assert emptied != text == rewritten(emptied), "Run python -m benchmarks.write_settings"


def test_every_setting_is_in_a_table_with_its_default_and_a_meaning():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for method in METHODS.values():
        for one in settings(method.Config):
            assert one.meaning, (method, one.name)
            # The views have a table of their own.
            if one.name != "view":
                assert f"| `{one.name}` | `{one.default}` |" in text, (method, one.name)
